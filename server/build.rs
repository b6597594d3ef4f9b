//! A release build bundles the web UI, if it can.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("PROFILE").is_ok_and(|profile| profile != "release") {
        return;
    }
    for path in ["ui/src", "ui/index.html", "ui/package-lock.json", "openapi.json"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let npm = |arguments: &[&str]| {
        let program = if cfg!(windows) { "npm.cmd" } else { "npm" };
        Command::new(program).args(arguments).current_dir("ui").output().is_ok_and(|output| output.status.success())
    };
    if !(npm(&["ci"]) && npm(&["run", "build"])) {
        println!(
            "cargo::warning=the web UI was not built: it needs Node.js 20.19 or later, and `npm ci && npm run build` in server/ui"
        );
    }
}
