//! End-to-end tests, which use the `veilflow` binary as a user does. Run them with `tests/run`.
//! A module that is named after a server needs it, and those named `samples` need `VEILFLOW_SAMPLES`.

mod access;
mod archives;
mod cluster;
mod commands;
mod compare;
mod conformance;
mod embedding;
mod failures;
mod files;
mod fixtures;
mod flow;
mod fuzz;
mod harm;
mod init;
mod keys;
mod leak_scan;
mod loads;
mod manifest;
mod manual;
mod masking;
mod optim;
mod parquet;
mod postgres;
mod private_server;
mod proof;
mod replicate;
mod rules;
mod samples;
mod server;
mod sqlite;
mod staging;
mod subset;
mod support;
mod systems;
mod unlisted;
