//! Writes and reads dumps in the plain form of `pg_dump`.

mod alterations;
mod decode;
mod encode;
mod index;
mod inserts;
mod objects;
mod statements;
mod tables;
mod types;
mod writer;

use veilflow_connectors::TargetCapabilities;
use veilflow_connectors::dump::DumpDialect;

pub static DIALECT: DumpDialect = DumpDialect {
    capabilities: TargetCapabilities {
        verbatim_form: Some("postgres text"),
        can_resume: false,
        ..crate::target::CAPABILITIES
    },
    writer: |work| Ok(Box::new(writer::PostgresDump::new(work))),
    recognizes: |start| {
        start.contains(HEADER)
            || start.contains("-- PostgreSQL database cluster dump")
            || start.contains("\nSET client_encoding = '")
    },
    index: index::read,
};

/// The comments with which a whole dump starts and ends.
const HEADER: &str = "-- PostgreSQL database dump";
const TRAILER: &str = "-- PostgreSQL database dump complete";
