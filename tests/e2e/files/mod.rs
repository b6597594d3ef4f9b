//! The formats of files beside Parquet.

mod csv;
mod lake;
mod others;

use crate::support::Folder;

impl Folder {
    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    /// The rows of a source's one table, as JSON Lines, which show their types too.
    #[track_caller]
    pub fn rows_of(&self, source: &str) -> String {
        std::fs::remove_dir_all(self.path("typed")).ok();
        self.copy(source, "typed", "");
        self.copy("typed", "{url: '-', format: jsonl}", "").stdout
    }
}
