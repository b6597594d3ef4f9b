//! The `veilflow` command: parses arguments, calls the engine, presents the outcome.

mod archive;
mod args;
mod cluster;
mod compare;
mod demo;
mod draft;
mod editors;
mod output;
mod plan;
mod policies;
mod preview;
mod progress;
mod replicate;
mod run;
mod runtime;
mod serve;
mod sql;
mod submit;
mod summary;

use std::ffi::OsString;

use args::{Cli, Command, JobArgs};
use clap::Parser;
use output::{Failure, print_text};
use veilflow_engine::udfs::Key;

/// Runs a command, and returns its exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    // A panic message could contain row data, so it is not printed. The code that catches the panic reports it.
    if !cfg!(debug_assertions) {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let cli = Cli::parse_from(arguments);
    output::set_verbose(cli.verbose);
    let outcome = std::panic::catch_unwind(|| match &cli.command {
        Command::Demo { folder } => demo::demo(folder, cli.json),
        Command::Init { source, target, mode, start } => draft::init(source, target, mode.as_deref(), start, cli.json),
        Command::Plan { job, .. } if job.load_flow()?.replication.is_some() => replicate::plan(job, cli.json),
        Command::Plan { job, plan_args } => plan::plan(job, plan_args, cli.json),
        Command::Preview { job, tables, rows } => preview::preview(job, tables, usize::from(*rows), cli.json),
        Command::Run { job, report, verify, resume, cluster } => run::run(
            &JobArgs { resume: resume.choice(), cluster: cluster.clone(), ..job.clone() },
            report.as_deref(),
            *verify,
            cli.json,
        ),
        Command::Verify { job } => run::verify(job, cli.json),
        Command::Compare(args) => compare::compare(args, cli.json),
        Command::Archive { job, yes } => archive::archive(job, *yes, cli.json),
        Command::Delete { job, archive, yes } => archive::delete(job, archive, *yes, cli.json),
        Command::Restore { archive, target, mode, engine_args } => {
            archive::restore(archive, target, mode, engine_args, cli.json)
        }
        Command::Replicate { job, remove: true, .. } => replicate::remove(job),
        Command::Replicate { job, until_caught_up, resume_tables, .. } => {
            replicate::replicate(job, *until_caught_up, resume_tables, cli.json)
        }
        Command::Sql(args) => sql::sql(args, cli.json),
        Command::Serve(args) => serve::serve(args),
        Command::Submit(args) => submit::submit(args, cli.json),
        Command::Cluster(process) => cluster::start(process),
        Command::Import { file } => draft::import(file, cli.json),
        Command::Policies { name, markdown } => policies::list(name.as_deref(), *markdown, cli.json),
        Command::Schema => editors::schema(),
        Command::Completions { shell } => editors::completions(*shell),
        Command::Keygen => {
            let key = Key::generate_secret().map_err(|error| Failure::failed(error.to_string(), "try again"))?;
            print_text("key", &key, cli.json);
            Ok(())
        }
    });
    let outcome =
        outcome.unwrap_or_else(|_| Err(Failure::failed("internal error", "please report this, with the flow")));
    match outcome.and_then(|()| output::finish_printing()) {
        Ok(()) => 0,
        Err(failure) => failure.report(cli.command.flow(), cli.json),
    }
}
