use std::process::ExitCode;

fn main() -> ExitCode {
    // Fails only if a provider is already installed, and nothing has run yet.
    rustls::crypto::aws_lc_rs::default_provider()
        .install_default()
        .ok();
    pullkey::run()
}
