//! The command line. Each subcommand's file parses, calls the library and prints.

mod check;
mod config;
mod doctor;
mod image;
mod kubeconfig;
mod kubectl;
mod plan;
mod print;
mod reset;
mod run;
mod setup;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Flags;

/// Kubernetes as an ordinary systemd service
#[derive(Parser)]
#[command(name = "localkube", version, arg_required_else_help = true)]
#[command(after_help = "Flags without a command mean `run`.\n\
    Exit status: 0 success, 1 failure, 2 usage, 78 configuration refused.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::Options,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the cluster in the foreground
    Run,
    /// Validate the configuration against this host, changing nothing
    Check(print::Format),
    /// Show what would run
    Plan(print::Format),
    /// Look at the configuration
    #[command(subcommand)]
    Config(config::Command),
    /// Show the state of each component; succeeds if the cluster is ready
    Status(print::Format),
    /// Look for what is wrong with the host and the cluster
    Doctor(print::Format),
    /// Print the administrator's kubeconfig
    Kubeconfig,
    /// Run kubectl on this cluster
    #[command(disable_help_flag = true)]
    Kubectl(kubectl::Options),
    /// Work with the node's container images
    #[command(subcommand)]
    Image(image::Command),
    /// Delete the cluster and all that it has put on this host
    Reset(reset::Options),
}

/// Runs the `localkube` program on this process's arguments. Call it from the main thread.
pub fn main() -> ExitCode {
    let Cli { command, run, flags } = Cli::parse();
    let result = match command.unwrap_or(Command::Run) {
        Command::Run => run::run(&flags, &run),
        Command::Check(format) => check::run(&flags, format),
        Command::Plan(format) => plan::run(&flags, format),
        Command::Config(command) => config::run(&flags, command),
        Command::Status(format) => status::run(&flags, format),
        Command::Doctor(format) => doctor::run(&flags, format),
        Command::Kubeconfig => kubeconfig::run(&flags),
        Command::Kubectl(options) => kubectl::run(&flags, options),
        Command::Image(command) => image::run(&flags, command),
        Command::Reset(options) => reset::run(&flags, options),
    };
    result.unwrap_or_else(|error| {
        print::diagnostics(error.diagnostics());
        error.exit_code()
    })
}
