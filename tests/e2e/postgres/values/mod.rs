//! Generates values in their input syntax: the edges of a type, then random ones.

pub mod families;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Database, literal};

const ROWS: usize = 150;

pub struct Values {
    pub ty: String,
    edges: Vec<String>,
    random: Box<dyn Fn(&mut StdRng) -> String>,
}

fn of(ty: &str, edges: &[&str], random: impl Fn(&mut StdRng) -> String + 'static) -> Values {
    Values { ty: ty.into(), edges: edges.iter().map(|edge| edge.to_string()).collect(), random: Box::new(random) }
}

fn one_of(ty: &str, choices: &'static [&str]) -> Values {
    of(ty, choices, |rng| choices.choose(rng).unwrap().to_string())
}

impl Values {
    fn named(self, ty: &str) -> Self {
        Self { ty: ty.into(), ..self }
    }

    fn also(mut self, edges: &[&str]) -> Self {
        self.edges.extend(edges.iter().map(|edge| edge.to_string()));
        self
    }

    /// As an element of an array or a field of a composite.
    fn nested(&self, rng: &mut StdRng, null: &str) -> String {
        match rng.random_range(0..8) {
            0 => null.into(),
            1 | 2 if !self.edges.is_empty() => quoted(self.edges.choose(rng).unwrap()),
            _ => quoted(&(self.random)(rng)),
        }
    }

    fn braces(&self, rng: &mut StdRng, lengths: &[i32]) -> String {
        let Some((&length, inner)) = lengths.split_first() else { return self.nested(rng, "NULL") };
        format!("{{{}}}", (0..length).map(|_| self.braces(rng, inner)).collect::<Vec<_>>().join(","))
    }

    /// Arrays of one dimension that count from 1.
    fn list(self) -> Self {
        of(&format!("{}[]", self.ty), &["{}", "{NULL}"], move |rng| {
            let length = rng.random_range(0..5);
            self.braces(rng, &[length])
        })
    }

    /// Arrays of any dimensions and lower bounds.
    fn grid(self) -> Self {
        of(&format!("{}[]", self.ty), &["{}", "{{{{{{NULL}}}}}}", "[0:0]={NULL}"], move |rng| {
            let lengths: Vec<i32> = (0..rng.random_range(1..4)).map(|_| rng.random_range(1..4)).collect();
            let bounds = lengths.iter().map(|length| {
                let lower = rng.random_range(-2..3);
                format!("[{lower}:{}]", lower + length - 1)
            });
            format!("{}={}", bounds.collect::<String>(), self.braces(rng, &lengths))
        })
    }
}

fn record(ty: &str, fields: Vec<Values>) -> Values {
    of(ty, &[&format!("({})", ",".repeat(fields.len() - 1))], move |rng| {
        format!("({})", fields.iter().map(|field| field.nested(rng, "")).collect::<Vec<_>>().join(","))
    })
}

/// `bound` must keep the order of numbers from 1000 to 9999.
fn range(ty: &str, bound: fn(u32) -> String) -> Values {
    of(ty, &["empty", "(,)"], move |rng| {
        let mut side = |numbers| if rng.random_bool(0.2) { String::new() } else { bound(rng.random_range(numbers)) };
        let (lower, upper) = (side(1000..5000), side(5000..10_000));
        format!("{}{lower},{upper}{}", ["[", "("].choose(rng).unwrap(), ["]", ")"].choose(rng).unwrap())
    })
}

fn multirange(ty: &str, range: Values) -> Values {
    of(ty, &["{}"], move |rng| format!("{{{},{}}}", (range.random)(rng), (range.random)(rng)))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

fn spell(rng: &mut StdRng, alphabet: &str, lengths: std::ops::RangeInclusive<usize>) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    (0..rng.random_range(lengths)).map(|_| alphabet.choose(rng).unwrap()).collect()
}

fn prose(rng: &mut StdRng, most: usize) -> String {
    spell(rng, "abcXYZ019  \t\n\r\u{1}\\\"'{}(),|;=>éßİ中😀\u{301}\u{feff}", 0..=most)
}

fn word(rng: &mut StdRng) -> String {
    spell(rng, "abcdeXYZ", 1..=6)
}

fn hex(rng: &mut StdRng, digits: usize) -> String {
    spell(rng, "0123456789abcdef", digits..=digits)
}

fn day(rng: &mut StdRng, last_year: u32) -> String {
    let years = if rng.random_bool(0.5) { 1900..=2100 } else { 1..=last_year };
    format!("{:04}-{:02}-{:02}", rng.random_range(years), rng.random_range(1..13), rng.random_range(1..29))
}

fn clock(rng: &mut StdRng) -> String {
    let [hour, minute, second, micro] = [23, 60, 60, 1_000_000].map(|end| rng.random_range(0..end));
    format!("{hour:02}:{minute:02}:{second:02}.{micro:06}")
}

fn points(rng: &mut StdRng, count: usize) -> String {
    let point = |_| format!("({},{})", rng.random_range(-1e6..1e6), rng.random_range(-1.0..1.0));
    (0..count).map(point).collect::<Vec<_>>().join(",")
}

fn document(rng: &mut StdRng, depth: u32) -> String {
    let string = |rng: &mut StdRng| serde_json::Value::from(prose(rng, 6)).to_string();
    match rng.random_range(0..if depth == 0 { 3 } else { 5 }) {
        0 => string(rng),
        1 => format!("{}.{}", rng.random::<i128>(), rng.random::<u16>()),
        2 => ["null", "true", "[]", "{}"].choose(rng).unwrap().to_string(),
        3 => format!("[{}, {}]", document(rng, depth - 1), document(rng, depth - 1)),
        _ => format!("{{{}:{}, \"a\" : {}}}", string(rng), document(rng, depth - 1), document(rng, depth - 1)),
    }
}

fn integer(ty: &str, min: i64, max: i64) -> Values {
    of(ty, &["0", &min.to_string(), &max.to_string()], move |rng| {
        (rng.random_range(min..=max) >> rng.random_range(0..16)).to_string()
    })
}

fn int4() -> Values {
    integer("int4", i32::MIN.into(), i32::MAX.into())
}

fn float8() -> Values {
    let edges = ["NaN", "Infinity", "-Infinity", "5e-324", "1.7976931348623157e308", "0.1"];
    of("float8", &edges, |rng| format!("{:e}", f64::from_bits(rng.random())))
}

fn decimal(ty: &str, whole: usize, fraction: usize) -> Values {
    let largest = format!("{}.{}", "9".repeat(whole), "9".repeat(fraction));
    of(ty, &["0", &largest, &format!("-{largest}")], move |rng| {
        let whole = spell(rng, "0000123456789", 0..=whole);
        let fraction = spell(rng, "0000123456789", 0..=fraction);
        format!("{}0{whole}.{fraction}", ["", "-"].choose(rng).unwrap())
    })
}

fn numeric() -> Values {
    decimal("numeric", 50, 50).also(&["NaN", "Infinity", "-Infinity", "1.500", "0.000", "10000", "1e100", "1e-100"])
}

fn text() -> Values {
    of("text", &["", " ", "NULL", r"\N", r"\.", "007", "1e3"], |rng| prose(rng, 30))
}

fn bytea() -> Values {
    of("bytea", &["", r"\x00", r"\xffff"], |rng| {
        let bytes = rng.random_range(0..40);
        format!(r"\x{}", hex(rng, 2 * bytes))
    })
}

fn uuid() -> Values {
    of("uuid", &[&"0".repeat(32), &"f".repeat(32)], |rng| hex(rng, 32))
}

fn json(ty: &str) -> Values {
    let edges = ["null", r#""bare""#, "9007199254740993", "1.50", r#" {"b": 1,  "a": 2, "b": 3} "#];
    of(ty, &edges, |rng| document(rng, 3))
}

fn date() -> Values {
    of("date", &["infinity", "-infinity", "0001-01-01", "5874897-12-31", "1970-01-01"], |rng| day(rng, 5_000_000))
}

fn timestamp(ty: &str) -> Values {
    let edges = ["infinity", "-infinity", "0001-01-01", "9999-12-31 23:59:59.999999", "1969-12-31 23:59:59.999999"];
    of(ty, &edges, |rng| format!("{} {}+05:30", day(rng, 290_000), clock(rng)))
}

fn interval() -> Values {
    let edges = ["0", "1 month", "30 days", "720 hours", "1 month -1 day", "178000000 years", "-2562047788 hours"];
    of("interval", &edges, |rng| format!("{} months {} days {}", rng.random::<i16>(), rng.random::<i16>(), clock(rng)))
}

fn mood() -> Values {
    one_of("mood", &["sad", "so, \"so\"", "it's fine", "", "NULL", "😀", "added later"])
}

/// Makes the table `t`, with `id`, `secret`, and the columns `c0`, `c1` and so on.
pub fn fill(database: &Database, columns: &[Values], seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let definitions: String = columns.iter().enumerate().map(|(n, values)| format!(", c{n} {}", values.ty)).collect();
    let row = |id: usize| {
        let cell = |values: &Values| match values.edges.get(id) {
            Some(edge) => literal(edge),
            None if rng.random_bool(0.1) => "NULL".into(),
            None => literal(&(values.random)(rng)),
        };
        format!("({id}, 'secret number {id}', {})", columns.iter().map(cell).collect::<Vec<_>>().join(", "))
    };
    let rows = (0..ROWS).map(row).collect::<Vec<_>>().join(",\n");
    database.sql(&format!("CREATE TABLE t(id int PRIMARY KEY, secret text{definitions}); INSERT INTO t VALUES {rows}"));
}
