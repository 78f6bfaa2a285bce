fn main() -> std::process::ExitCode {
    skillkey::cli::main()
}
