//! The `muster` binary. All of it is in the other crates.

fn main() -> std::process::ExitCode {
    muster_cli::main()
}
