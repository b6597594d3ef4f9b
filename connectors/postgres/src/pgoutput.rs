//! Extracts the keys of changed rows from `pgoutput` messages, protocol version 1.

use std::collections::HashMap;

use bytes::Buf;
use veilflow_connectors::{ChangeSet, WatchedTable};

/// A watched table's serial number, and the positions of its key columns if the log contains them.
type WatchedKey = (u64, Option<Vec<usize>>);

/// The tables that the stream has described, by OID.
#[derive(Default)]
pub struct RelationCache {
    /// Each column's name, and whether it is part of the replica identity.
    columns: HashMap<u32, Vec<(String, bool)>>,
    /// The key of each table seen so far, or `None` if the table is not watched.
    keys: HashMap<u32, Option<WatchedKey>>,
    text: String,
}

fn name<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    let text = input.split_off(..=memchr::memchr(0, input)?)?;
    str::from_utf8(&text[..text.len() - 1]).ok()
}

/// A cell is `None` if it is NULL, or if it is omitted because it has not changed.
fn tuple<'a>(input: &mut &'a [u8]) -> Option<Vec<Option<&'a [u8]>>> {
    let cell = |input: &mut &'a [u8]| match input.try_get_u8().ok()? {
        b't' => input.try_get_u32().ok().and_then(|length| input.split_off(..length as usize)).map(Some),
        _ => Some(None),
    };
    let mut cells = vec![None; input.try_get_u16().ok()?.into()];
    for place in &mut cells {
        *place = cell(input)?;
    }
    Some(cells)
}

impl RelationCache {
    /// Call this when the watched tables may have changed.
    pub fn clear_key_cache(&mut self) {
        self.keys.clear();
    }

    fn key(&mut self, oid: u32, watched: &[WatchedTable]) -> &Option<(u64, Option<Vec<usize>>)> {
        self.keys.entry(oid).or_insert_with(|| {
            let table = watched.iter().find(|table| table.id == Some(oid))?;
            let columns = self.columns.get(&oid);
            let position = |name: &String| columns?.iter().position(|column| column.0 == *name && column.1);
            let positions = table.key.iter().map(|(_, column)| position(&column.name)).collect::<Option<Vec<_>>>();
            Some((table.serial, positions.filter(|positions| !positions.is_empty())))
        })
    }

    /// Returns `None` if the message is truncated.
    pub fn read(&mut self, mut message: &[u8], watched: &[WatchedTable], touched: &mut ChangeSet) -> Option<()> {
        let input = &mut message;
        match input.try_get_u8().ok()? {
            b'R' => {
                let oid = input.try_get_u32().ok()?;
                let _schema = name(input)?;
                let _table = name(input)?;
                let _replica_identity = input.try_get_u8().ok()?;
                let column = |input: &mut &[u8]| {
                    let flags = input.try_get_u8().ok()?;
                    let name = name(input)?.to_owned();
                    input.try_get_u64().ok().map(|_| (name, flags & 1 == 1))
                };
                let columns = (0..input.try_get_u16().ok()?).map(|_| column(input)).collect::<Option<_>>()?;
                self.columns.insert(oid, columns);
                self.keys.remove(&oid);
            }
            b'T' => {
                let count = input.try_get_u32().ok()?;
                let _options = input.try_get_u8().ok()?;
                for _ in 0..count {
                    if let Some((serial, _)) = self.key(input.try_get_u32().ok()?, watched) {
                        touched.add(*serial, None);
                        touched.changes += 1;
                    }
                }
            }
            b'I' | b'U' | b'D' => {
                let oid = input.try_get_u32().ok()?;
                let mut text = std::mem::take(&mut self.text);
                let Some((serial, positions)) = self.key(oid, watched) else { return Some(()) };
                touched.changes += 1;
                // The old row, the new one, or both.
                while input.try_get_u8().is_ok() {
                    let cells = tuple(input)?;
                    text.clear();
                    let mut add = |&position: &usize| {
                        str::from_utf8((*cells.get(position)?)?).ok().map(|cell| text.extend([cell, "\0"]))
                    };
                    let has_full_key =
                        positions.as_ref().and_then(|positions| positions.iter().try_for_each(&mut add)).is_some();
                    touched.add(*serial, text.strip_suffix('\0').filter(|_| has_full_key));
                }
                self.text = text;
            }
            _ => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use veilflow_connectors::{ChangedKeys, Column, Type};

    use super::*;

    #[test]
    fn an_update_gives_both_keys_and_a_cut_message_is_noticed() {
        let watched =
            [WatchedTable { id: Some(7), key: vec![(0, Column::new("k", Type::TEXT))], ..WatchedTable::default() }];
        let mut relations = RelationCache::default();
        let mut touched = ChangeSet { bytes_left: 1000, ..ChangeSet::default() };
        let relation = b"R\0\0\0\x07s\0t\0d\0\x02\0v\0\0\0\0\0\0\0\0\0\x01k\0\0\0\0\0\0\0\0\0";
        let update = b"U\0\0\0\x07K\0\x02nt\0\0\0\x01aN\0\x02ut\0\0\0\x01b";
        assert!(
            relations
                .read(relation, &watched, &mut touched)
                .and(relations.read(update, &watched, &mut touched))
                .is_some()
        );
        assert!(
            matches!(&touched.tables[&0], ChangedKeys::Some(keys) if keys.len() == 2 && keys.contains("a") && keys.contains("b"))
        );
        assert!(relations.read(&update[..update.len() - 1], &watched, &mut touched).is_none());
        assert!((0..relation.len()).all(|end| relations.read(&relation[..end], &watched, &mut touched).is_none()));
    }
}
