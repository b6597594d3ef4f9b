//! The data files in this folder. They form a crate so that packages include them, along with their credits.

pub const ALPHABETS: &str = include_str!("alphabets/alphabets.txt");
pub const DEMO_FLOW: &str = include_str!("demo/flow.yaml");
pub const DEMO_SHOP: &str = include_str!("demo/shop.sql");

pub const LOCALES: [&str; 4] = ["en", "de", "fr", "es"];

pub const COMMON_WORDS: &str = include_str!("words/common.txt");
pub const PHONE_RANGES: &str = include_str!("phones/ranges.txt");
/// One table of towns per locale, in the order of [`LOCALES`].
pub const PLACES: [&str; 4] = [
    include_str!("places/en.tsv"),
    include_str!("places/de.tsv"),
    include_str!("places/fr.tsv"),
    include_str!("places/es.tsv"),
];

pub struct Words {
    pub name: &'static str,
    /// One list per locale, in the order of [`LOCALES`], with one word per line.
    pub texts: [&'static str; 4],
}

macro_rules! words {
    ($name:literal) => {
        Words {
            name: $name,
            texts: [
                include_str!(concat!("words/en/", $name, ".txt")),
                include_str!(concat!("words/de/", $name, ".txt")),
                include_str!(concat!("words/fr/", $name, ".txt")),
                include_str!(concat!("words/es/", $name, ".txt")),
            ],
        }
    };
}

pub static CITY: Words = words!("city");
pub static COMPANY: Words = words!("company");
pub static COUNTRY: Words = words!("country");
pub static FIRST_NAME: Words = words!("first_name");
pub static JOB_TITLE: Words = words!("job_title");
pub static LAST_NAME: Words = words!("last_name");
pub static REGION: Words = words!("region");
pub static STREET_NAME: Words = words!("street_name");
