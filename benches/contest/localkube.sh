# shellcheck shell=bash
# localkube, installed as the README says and with nothing set.

export KUBECONFIG=/var/lib/localkube/admin.kubeconfig

install_it() {
  /var/src/packaging/install.sh --binary /var/src/localkube --components /var/src/bin --no-start 2>/dev/null
  install -D -t /usr/local/share/localkube/images /var/box.tar
}

start_it() { systemctl start localkube; }

fail_on_a_bad_flag() {
  echo 'apiserver.args = { audit-log-path = "-", audit-log-mode = "777" }' >/etc/localkube.toml
  ! systemctl start localkube 2>/dev/null
}
