//! MongoDB, judged by its Python driver.

use crate::conformance::Venue;
use crate::support::{Folder, unique_name, variable};

fn url() -> String {
    format!("{}/{}", variable("VEILFLOW_TEST_MONGODB"), unique_name())
}

crate::conformance::suite!(conformance, Venue::at(url()).with(|venue| venue.has_microseconds = false));

crate::conformance::suite!(shared with other clients, {
    let pair = Pair::with("");
    Venue::at(&pair.target).with_other_client(move |sql| {
        let collection = sql.split('"').nth(1).unwrap();
        pair.python(&match sql.starts_with("CREATE") {
            true => format!("target.create_collection('{collection}')"),
            false => format!("target['{collection}'].insert_one({{'ID': Int64(9), 'V': 'other'}})"),
        });
    })
});

struct Pair {
    source: String,
    target: String,
    folder: Folder,
}

impl Pair {
    #[track_caller]
    fn with(script: &str) -> Self {
        let pair = Self { source: url(), target: url(), folder: Folder::new() };
        pair.python(script);
        pair
    }

    /// The script has the two databases as `source` and `target`.
    #[track_caller]
    fn python(&self, script: &str) -> String {
        self.folder.python(&format!(
            "import datetime, pymongo, uuid\nfrom bson import *\nfrom bson.raw_bson import RawBSONDocument\n\
             source, target = (pymongo.MongoClient(url, uuidRepresentation='standard').get_database() for url in ({:?}, {:?}))\n{script}",
            self.source, self.target
        ))
    }

    fn flow(&self, mode: &str, rest: &str) -> String {
        format!("source: {}\ntarget: {{url: '{}', mode: {mode}}}\n{rest}", self.source, self.target)
    }
}

const SHAPES: &str = "
source.create_collection('t', validator={'n': {'$ne': 'bad'}})
source.t.insert_many([{'_id': n, 'n': n} for n in range(1500)])
source.t.insert_many([
    {'_id': ObjectId(), 'n': Int64(1), 'late': None},
    {'_id': 'text', 'n': 1.0, 'late': {'a': [1, Int64(2), 2.5, Decimal128('1.10'), datetime.datetime(1, 1, 1), ObjectId(), uuid.uuid4(), b'x', Regex('a', 'i'),
                                             Timestamp(1, 2), MinKey(), float('inf'), Code('x'), None, {}]}},
    {'_id': {'k': 1}, 'odd.name': True}])
source.t.create_index([('late.a', -1)], name='nested', sparse=True)
source.t.create_index('n', name='some', unique=True, partialFilterExpression={'n': {'$gt': 5}})
";

#[test]
fn documents_of_any_shape_arrive_with_their_types_and_their_indexes() {
    let pair = Pair::with(SHAPES);
    pair.folder.run_with(&pair.flow("create", ""), &["--verify"]).exits(0);
    let same = "rows = lambda db: [encode(dict(sorted(own.items())), codec_options=db.codec_options) for own in db.t.find().sort('_id')]\n\
                print(rows(source) == rows(target), len(rows(target)), source.t.index_information() == target.t.index_information(), source.t.options() == target.t.options())";
    assert_eq!(pair.python(same), "True 1503 True True");
    // By way of Parquet, only a null is no longer told from a missing field.
    pair.folder.copy(&pair.source, "out", "");
    pair.folder.run(&format!("source: out\ntarget: {{url: '{}', mode: replace}}", pair.target)).exits(0);
    let same = "rows = lambda db: [encode({key: value for key, value in sorted(own.items()) if value is not None}, codec_options=db.codec_options) for own in db.t.find().sort('_id')]\n\
                print(rows(source) == rows(target))";
    assert_eq!(pair.python(same), "True");
}

const PEOPLE: &str = "
source.people.insert_many([{'_id': ObjectId(), 'contact': {'email': f'user{n}@example.org', 'tags': [{'phone': '+351 912 345 678', 'rank': 1}]}} for n in range(1200)])
source.people.insert_one({'_id': ObjectId(), 'contact': {'birth_date': datetime.datetime(1980, 5, 6)}, 'backup_email': 'late@example.org'})
";

#[test]
fn paths_are_masked_and_a_field_of_one_document_is_checked_too() {
    let pair = Pair::with(PEOPLE);
    let mut rules = String::from("mask:\n  people.contact.email: email\n  'people.contact.tags[*].phone': phone\n");
    pair.folder
        .run(&pair.flow("create", &rules))
        .exits(2)
        .says("people.backup_email has no rule")
        .says("birth_date")
        .hides("late@");
    rules += "  people.backup_email: email\n  people.contact.birth_date: {policy: date_shift, days: 100}";
    pair.folder.run_with(&pair.flow("create", &rules), &["--verify"]).exits(0);
    let found = pair.python(
        "text, last = str(list(target.people.find())), target.people.find_one({'backup_email': {'$exists': True}})\n\
         print('user1@' in text, '912 345' in text, 'late@' in text, text.count('backup_email'), text.count(\"'rank': 1\"))\n\
         print(type(last['contact']['birth_date']).__name__, last['contact']['birth_date'] == datetime.datetime(1980, 5, 6))",
    );
    assert_eq!(found, "False False False 1 1200\ndatetime False");
}

#[test]
fn a_merge_drops_what_the_source_dropped_and_keeps_what_is_excluded() {
    let pair = Pair::with(
        "source.t.insert_many([{'_id': 1, 'a': 'new', 'own': 0}, {'_id': 2, 'b': 1}])\n\
         target.t.insert_one({'_id': 1, 'a': 'old', 'b': 5, 'own': 7})",
    );
    pair.folder.run(&pair.flow("merge", "access: {exclude: [t.own]}")).exits(0).says("one by one");
    assert_eq!(
        pair.python("print([sorted(own.items()) for own in target.t.find()])"),
        "[[('_id', 1), ('a', 'new'), ('own', 7)], [('_id', 2), ('b', 1)]]"
    );
}

#[test]
fn all_spans_are_read_at_one_time() {
    let pair = Pair::with("source.t.insert_many([{'_id': n if n % 2 else str(n), 'v': 1} for n in range(110000)])");
    let paused = pair.folder.pause_at("prepared", &format!("source: {}\ntarget: out.db", pair.source), &[]);
    pair.python("source.t.delete_many({'_id': {'$lt': 1000}})\nsource.t.insert_one({'v': 5, 'new': 1})");
    paused.go_on().exits(0);
    assert_eq!(pair.folder.select("out.db", "SELECT count(DISTINCT _id), sum(v) FROM t"), "110000|110000");
}

#[test]
fn a_time_finer_than_milliseconds_needs_a_declared_policy() {
    let folder =
        Folder::with_database("CREATE TABLE t(at datetime); INSERT INTO t VALUES ('2020-01-01 10:00:00.123456')");
    let target = url();
    folder.run(&format!("source: in.db\ntarget: {target}")).exits(1).says("t.at").says("fine_times");
    for (policy, text) in [("truncate", "2020-01-01 10:00:00.123"), ("text", "2020-01-01 10:00:00.123456")] {
        folder.copy("in.db", &format!("{{url: '{target}', mode: replace, fine_times: {policy}}}"), "");
        folder.copy(&target, &format!("{policy}.db"), "");
        assert_eq!(folder.select(&format!("{policy}.db"), "SELECT at FROM t"), text);
    }
}

#[test]
fn one_odd_document_among_many_is_noticed() {
    let pair = Pair::with(
        "source.t.insert_many([{'_id': n, 'n': n} for n in range(110_000)])\n\
         source.t.update_one({'_id': 99_999}, {'$set': {'n': [1], 'late': 'x'}})",
    );
    pair.folder.copy(&pair.source, "out", "");
    assert_eq!(pair.folder.duckdb("SELECT n || late FROM 'out/t/*.parquet' WHERE late IS NOT NULL"), "[1]x");
}

#[test]
fn a_run_that_has_lost_its_lock_commits_nothing() {
    let pair = Pair::with("source.t.insert_one({'_id': 1})");
    let paused = pair.folder.pause_at("sealed", &pair.flow("create", ""), &[]);
    pair.python("target['_veilflow'].update_one({'_id': '$lock'}, {'$set': {'run': 'other'}})");
    pair.python("target.create_collection('_veilflow_other_0')");
    paused.go_on().exits(1).says("another took the target");
    assert_eq!(pair.python("print(sorted(target.list_collection_names()))"), "['_veilflow', '_veilflow_other_0']");
}

#[test]
fn documents_that_are_older_than_their_validator_arrive_and_their_keys_are_checked() {
    let pair = Pair::with(
        "source.t.insert_many([{'_id': 1, 'n': 1}, {'_id': 2}, {'_id': 3, 'n': 1}]); source.command('collMod', 't', validator={'n': {'$exists': True}})",
    );
    pair.folder.run(&pair.flow("create", "")).exits(0).says("break its validator");
    assert_eq!(pair.python("print(target.t.count_documents({}))"), "3");
    pair.folder.execute("in.db", "CREATE TABLE p (id integer PRIMARY KEY); CREATE TABLE c (p integer REFERENCES p); INSERT INTO p VALUES (1); INSERT INTO c VALUES (1)");
    pair.folder.copy("in.db", &pair.target, "");
    pair.python("target.p.delete_many({})");
    assert!(pair.folder.veilflow(&["verify", "flow.yaml", "--json"]).exits(3).stdout.contains("1 rows have no parent"));
}

#[test]
fn a_collection_that_was_swapped_during_the_run_is_not_replaced() {
    let pair = Pair::with("source.c.insert_one({'_id': 1}); target.c.insert_one({'_id': 2})");
    let paused = pair.folder.pause_at("sealed", &pair.flow("replace", ""), &[]);
    pair.python("target.c.rename('old'); target.c.insert_one({'_id': 9})");
    paused.go_on().exits(1).says("replaced one of the target's tables");
    assert_eq!(pair.python("print(target.c.distinct('_id'))"), "[9]");
}
