//! Telephone numbering plans: which numbers can take each other's place and stay valid.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use crate::cipher::SMALLEST_FF1_DOMAIN;
use crate::digits::POWERS_OF_TEN;

pub const MOST_DIGITS: usize = 18;

/// A calling code, with its part of the frozen ranges.
pub struct Country {
    pub code: &'static str,
    /// ISO codes with commas between them, the main one first.
    regions: &'static str,
    /// What is written before a national number, such as `0`.
    trunk: &'static str,
    /// A line for each class of numbers: their length, the digits of a prefix, and the ranges of prefixes.
    classes: &'static str,
    after_code: OnceLock<NumberingPlan>,
}

pub static COUNTRIES: LazyLock<Vec<Country>> = LazyLock::new(|| {
    let country = |text: &'static str| {
        let (header, classes) = text.split_once('\n')?;
        let mut fields = header.split(' ');
        let code = fields.next()?;
        let regions = fields.next()?;
        let trunk = fields.next()?.trim_matches('-');
        Some(Country { code, regions, trunk, classes, after_code: OnceLock::new() })
    };
    veilflow_data::PHONE_RANGES.split('+').filter_map(country).collect()
});

impl Country {
    pub fn of_region(region: &str) -> Option<&'static Self> {
        COUNTRIES.iter().find(|country| country.regions.split(',').any(|listed| listed.eq_ignore_ascii_case(region)))
    }

    pub fn main_region(&self) -> &'static str {
        self.regions.split(',').next().unwrap_or_default()
    }

    /// The plan of the digits after this country's code. People write `+44 (0)20` too, so they may start with the trunk.
    pub fn plan(&self) -> &NumberingPlan {
        self.after_code.get_or_init(|| NumberingPlan::new(&[(self, ""), (self, self.trunk)]))
    }

    /// Each range of valid numbers as written after `prefix`, with its length and the number of its class.
    fn ranges(&self, prefix: &str) -> impl Iterator<Item = (usize, Range<u64>, usize)> {
        let prefix_len = prefix.len();
        let prefix = prefix.parse::<u64>().unwrap_or(0);
        self.classes.lines().enumerate().flat_map(move |(class, line)| {
            let mut fields = line.split(' ');
            let [len, digits] = [(); 2].map(|()| fields.next().and_then(|text| text.parse().ok()).unwrap_or(0usize));
            fields.filter(move |_| prefix_len + len <= MOST_DIGITS).filter_map(move |range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let start =
                    |digits_given: u64| prefix * POWERS_OF_TEN[len] + digits_given * POWERS_OF_TEN[len - digits];
                Some((prefix_len + len, start(first.parse().ok()?)..start(last.parse::<u64>().ok()? + 1), class))
            })
        })
    }
}

/// The plan of the digits after a calling code, whether or not a country has that code.
pub fn plan_after(code: usize) -> &'static NumberingPlan {
    static UNKNOWN: LazyLock<NumberingPlan> = LazyLock::new(|| NumberingPlan::new(&[]));
    static BY_CODE: LazyLock<Vec<Option<&Country>>> = LazyLock::new(|| {
        let mut by_code = vec![None; 1000];
        COUNTRIES.iter().for_each(|country| by_code[country.code.parse().unwrap_or(0)] = Some(country));
        by_code
    });
    BY_CODE[code].map_or_else(|| &*UNKNOWN, Country::plan)
}

/// Consecutive numbers of one class.
#[derive(Clone, Copy)]
struct Run {
    first: u64,
    /// How many numbers of the class come before.
    rank: u64,
    class: u32,
}

#[derive(Default)]
struct Class {
    runs: Vec<Run>,
    size: u64,
    is_valid: bool,
}

/// Divides all strings of digits into classes. Those of one class have one length, and are valid in the same regions
/// and of the same kinds. Those that are valid nowhere are divided by their first digit.
pub struct NumberingPlan {
    runs_by_length: Vec<Vec<Run>>,
    classes: Vec<Class>,
}

/// A number's place in its class, or in its part of a small one.
#[derive(Clone, Copy)]
pub struct Place {
    class: u32,
    /// How many numbers of the class come before its part.
    skipped: u64,
    pub rank: u64,
    pub class_size: u64,
    pub is_valid: bool,
}

/// The cipher keeps a table for each size of small domain, so a small class is divided into parts of a few sizes: 1, 2,
/// 4 or 8 times a power of ten. Returns the ranks of the part that has `rank`.
#[inline]
fn part_with(rank: u64, class_size: u64) -> Range<u64> {
    let mut part = 0..if u128::from(class_size) < SMALLEST_FF1_DOMAIN { 0 } else { class_size };
    while part.end <= rank {
        let left = class_size - part.end;
        let unit = POWERS_OF_TEN[left.ilog10() as usize];
        part = part.end..part.end + (unit << (left / unit).ilog2());
    }
    part
}

impl NumberingPlan {
    /// For numbers with no `+`, which may be any of these countries'.
    pub fn national(countries: &[&'static Country]) -> Self {
        let forms = countries.iter().flat_map(|&country| [(country, country.trunk), (country, country.code)]);
        Self::new(&forms.collect::<Vec<_>>())
    }

    /// `forms` has each country with the digits that are written before its numbers.
    fn new(forms: &[(&Country, &str)]) -> Self {
        // For each length: where each form enters a class, or leaves all.
        let mut changes = vec![Vec::new(); MOST_DIGITS + 1];
        for (form, (country, prefix)) in forms.iter().enumerate() {
            for (len, range, class) in country.ranges(prefix) {
                changes[len].extend([(range.start, Some(class), form), (range.end, None, form)]);
            }
        }
        let mut plan = Self { runs_by_length: vec![Vec::new(); MOST_DIGITS + 1], classes: Vec::new() };
        for (len, mut changes) in changes.into_iter().enumerate().skip(1) {
            changes.sort_unstable();
            plan.add_length(len, &changes, forms.len());
        }
        plan
    }

    fn add_length(&mut self, len: usize, changes: &[(u64, Option<usize>, usize)], forms: usize) {
        let unit = POWERS_OF_TEN[len - 1];
        // `00` starts an international number, which no other may become.
        let starts = (0..=10).map(|digit| digit * unit).chain([unit / 10]);
        let mut cuts: Vec<u64> = changes.iter().map(|(at, ..)| *at).chain(starts).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut changes = changes.iter().peekable();
        let mut current = vec![None; forms];
        let mut ids = HashMap::new();
        for pair in cuts.windows(2) {
            while let Some(&(_, class, form)) = changes.next_if(|(at, ..)| *at == pair[0]) {
                current[form] = class;
            }
            let is_valid = current.iter().any(Option::is_some);
            let start = (!is_valid).then_some((pair[0] / unit, pair[0] < unit / 10));
            // A number that is held as an integer would lose a leading zero.
            let id = *ids.entry((current.clone(), start, pair[0] < unit)).or_insert_with(|| {
                self.classes.push(Class { is_valid, ..Class::default() });
                self.classes.len() - 1
            });
            let class = &mut self.classes[id];
            let run = Run { first: pair[0], rank: class.size, class: id as u32 };
            class.runs.push(run);
            class.size += pair[1] - pair[0];
            self.runs_by_length[len].push(run);
        }
    }

    /// `len` is from 1 to [`MOST_DIGITS`].
    #[inline]
    pub fn place(&self, len: usize, number: u64) -> Place {
        let runs = &self.runs_by_length[len];
        let run = runs[runs.partition_point(|run| run.first <= number) - 1];
        let Class { size, is_valid, .. } = self.classes[run.class as usize];
        let rank = run.rank + number - run.first;
        let part = part_with(rank, size);
        Place {
            class: run.class,
            skipped: part.start,
            rank: rank - part.start,
            class_size: part.end - part.start,
            is_valid,
        }
    }

    /// The number with this rank in the class of `place`.
    #[inline]
    pub fn number(&self, place: Place, rank: u64) -> u64 {
        let runs = &self.classes[place.class as usize].runs;
        let rank = place.skipped + rank;
        let run = runs[runs.partition_point(|run| run.rank <= rank) - 1];
        run.first + rank - run.rank
    }
}
