//! The `demo` command, which masks a sample database and shows rows before and after.

use std::path::Path;

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use veilflow_data::{DEMO_FLOW, DEMO_SHOP};

use crate::args::JobArgs;
use crate::output::{Failure, print, print_json, table};
use crate::{run, summary};

const FILES: [&str; 3] = ["flow.yaml", "shop.db", "masked.db"];
/// `joined` is not masked, so both databases show the same customers.
const SAMPLE: &str =
    "SELECT id, first_name, last_name, email, phone, card, birth_date, notes FROM customer ORDER BY joined LIMIT 4";

pub fn demo(folder: &Path, json: bool) -> Result<(), Failure> {
    let [flow, shop, masked] = FILES.map(|name| folder.join(name));
    let is_earlier_demo = std::fs::read_to_string(&flow).is_ok_and(|text| text == DEMO_FLOW);
    if !is_earlier_demo && FILES.iter().any(|name| folder.join(name).exists()) {
        return Err(Failure::refused(
            format!("{} has files that the demo would replace", folder.display()),
            "name a new folder: `veilflow demo DIR`",
        ));
    }
    let failed = |cause: Box<dyn std::error::Error>| {
        Failure::failed(format!("cannot use {}: {cause}", folder.display()), "name another folder")
    };
    let set_up = || -> Result<(), Box<dyn std::error::Error>> {
        std::fs::create_dir_all(folder)?;
        [&shop, &masked].into_iter().filter(|path| path.exists()).try_for_each(std::fs::remove_file)?;
        std::fs::write(&flow, DEMO_FLOW)?;
        Ok(Connection::open(&shop)?.execute_batch(DEMO_SHOP)?)
    };
    set_up().map_err(failed)?;
    let report = run::copy(&JobArgs { flow: flow.clone(), ..JobArgs::default() }, false)?;
    if json {
        print_json(&report);
        return Ok(());
    }
    let [before, after] = [&shop, &masked].map(|path| sample(path).map_err(|error| failed(error.into())));
    print(format_args!("Before:\n{}\n\nAfter:\n{}\n\n{}", before?, after?, summary::render_run(&report)));
    print(format_args!("\nThe flow is {0}. Change it, remove masked.db, and try `veilflow run {0}`.", flow.display()));
    Ok(())
}

fn sample(path: &Path) -> rusqlite::Result<String> {
    let connection = Connection::open(path)?;
    let mut statement = connection.prepare(SAMPLE)?;
    let count = statement.column_count();
    let cell = |value: ValueRef| match value {
        ValueRef::Integer(number) => number.to_string(),
        other => other.as_str().unwrap_or("NULL").into(),
    };
    let rows: Vec<Vec<String>> = statement
        .query_map([], |row| (0..count).map(|column| row.get_ref(column).map(cell)).collect())?
        .collect::<Result<_, _>>()?;
    Ok(table(&statement.column_names().collect::<Vec<_>>(), rows))
}
