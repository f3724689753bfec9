fn main() -> std::process::ExitCode {
    muster_cli::main()
}
