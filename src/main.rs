//! The `localkube` program.

fn main() -> std::process::ExitCode {
    localkube::main()
}
