use std::collections::BTreeSet;

use super::*;

/// Prints the plane's folder, after showing that nobody has used it.
const USE: &str = "kubectl create configmap only-one >&2; echo $LOCALKUBE_TEST_DIR";

impl Desk {
    pub(super) fn pool(&self, options: &str) -> Running {
        let log = fs::File::create(self.path("pool.log")).unwrap();
        let pool = Running::spawn(self.wrapped(&[], &format!("pool {options}")).stderr(log));
        wait_until("the pool listens", || {
            std::os::unix::net::UnixStream::connect(self.path("run/localkube/pool.sock")).is_ok()
        });
        pool
    }

    pub(super) fn pool_log(&self) -> String {
        fs::read_to_string(self.path("pool.log")).unwrap()
    }

    pub(super) fn handed_out(&self) -> usize {
        self.pool_log().matches("handed out").count()
    }
}

#[test]
fn each_warm_plane_goes_to_one_test_that_matches() {
    let desk = Desk::new();
    let mut pool = desk.pool("--size 2");
    wait_until("both are warm", || desk.pool_log().contains("2 of 2"));
    let warm = BTreeSet::from_iter(desk.folders());
    assert_has(&Outcome::of(&mut desk.wrapped(&[], "pool")).fails(1), &["another pool"]);

    let mut three: Vec<_> =
        (0..3).map(|_| Running::spawn(&mut desk.command("", &format!("{USE}; cat")))).collect();
    let given: BTreeSet<PathBuf> = three.iter_mut().map(|running| running.line().into()).collect();
    assert!(given.len() == 3 && given.is_superset(&warm), "{given:?} {warm:?}");
    three[0].end(Signal::SIGKILL);
    three[1..].iter_mut().for_each(Running::finish);
    wait_until("the used ones are replaced", || {
        desk.folders().len() == 2 && given.iter().all(|folder| !folder.exists())
    });

    desk.test("--extra-config=apiserver.event-ttl=1m", USE).ok();
    assert_eq!(desk.handed_out(), 3);
    desk.test(
        &format!("--apply {}", source("tests/testenv/manifests").display()),
        "kubectl get widgets.v1.lab.test",
    )
    .ok();

    // A test that is running outlasts the pool's stop.
    let (mut last, _) = desk.begin("", &format!("echo up; cat; {USE}"));
    // The line is logged after the plane has gone to its test.
    wait_until("the pool has handed out five", || desk.handed_out() == 5);
    kill(Pid::from_raw(pool.0.id() as i32), Signal::SIGTERM).unwrap();
    wait_until("the pool is stopping", || desk.pool_log().contains("waiting for tests to end"));
    last.finish();
    pool.finish();
    desk.assert_clean();
}

#[test]
fn a_pool_that_follows_is_never_out_of_date_and_leaves_nothing_when_killed() {
    let desk = Desk::new();
    let mut pool = desk.pool("--follow --size 1");
    let options = format!("--extra-config=apiserver.token-auth-file={}", desk.path("tokens.csv").display());
    for token in ["first", "other"] {
        fs::write(desk.path("tokens.csv"), format!("{token},ada,1,system:masters")).unwrap();
        fs::File::open(desk.path("tokens.csv")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        desk.test(&options, &format!("kubectl config unset users; kubectl --token {token} get secrets")).ok();
    }
    wait_until("the pool has handed out two", || desk.handed_out() == 2);
    assert_has(
        &desk.test("--extra-config=apiserver.event-ttl=soon", "true").fails(78),
        &["--extra-config=apiserver.event-ttl"],
    );

    let crash = "kill -KILL $(localkube status | awk '$1 == \"etcd\" {print $4; exit}'); until localkube status | grep -q SIGKILL; do :; done; false";
    assert_has(&desk.test("", crash).fails(1), &["during the test, etcd was killed by SIGKILL"]);
    pool.end(Signal::SIGKILL);
    wait_until("no process is left", || desk.processes().is_empty());
    desk.test("", USE).ok();
    desk.assert_clean();
}

#[test]
fn what_cannot_be_pooled_is_refused() {
    let desk = Desk::new();
    for (options, words) in [
        ("--apiserver-port=28443", "cannot be pooled"),
        ("--extra-config=etcd.wal-dir=/absent/wal", "cannot be pooled"),
        ("--extra-config=apiserver.event-ttl=soon", "invalid duration"),
    ] {
        assert_has(&Outcome::of(&mut desk.wrapped(&[], &format!("pool {options}"))).fails(78), &[words]);
    }
    desk.assert_clean();
}

#[test]
fn the_user_unit_starts_on_demand_serves_its_owner_alone_and_ends_when_idle() {
    let host = Host::installed(Suite::Bookworm);
    // What a login would do.
    host.write(
        "/etc/systemd/system/user@.service.d/test.conf",
        "[Service]\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i",
    );
    host.write(
        "/etc/systemd/user/localkube-pool.service.d/test.conf",
        "[Service]\nExecStart=\nExecStart=/usr/bin/localkube pool --follow --idle 2s",
    );
    host.sh("useradd -m -u 1000 ada; useradd -m -u 1001 bob; systemctl start user@1000").ok();
    let as_user = |uid: u32, home: &str, command: &str| {
        host.sh(&format!("setpriv --reuid {uid} --regid {uid} --clear-groups env HOME={home} XDG_RUNTIME_DIR=/run/user/1000 {command}"))
    };
    let ada = |command: &str| as_user(1000, "/home/ada", command);
    ada("systemctl --user enable --now localkube-pool.socket").ok();
    let owner = "localkube test -- sh -c 'kubectl get namespaces >&2; cat /proc/$(cat $LOCALKUBE_TEST_DIR/state/lock)/cgroup'";
    assert_has(&ada(owner).ok(), &["localkube-pool.service"]);
    // Root can open the socket, and is turned away all the same.
    for (uid, home) in [(1001, "/home/bob"), (0, "/root")] {
        assert!(!as_user(uid, home, owner).ok().contains("localkube-pool.service"));
    }
    wait_until("the pool has ended", || {
        ada("systemctl --user is-active localkube-pool.service").stdout.trim() == "inactive"
    });
    assert_eq!(host.sh("pgrep -c 'etcd|kube' || true; ls /tmp | grep -c localkube || true").ok(), "0\n0");
}
