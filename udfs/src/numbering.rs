//! Telephone numbering plans, which determine the numbers that can replace each other and still be valid.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use crate::cipher::SMALLEST_FF1_DOMAIN;
use crate::digits::POWERS_OF_TEN;

pub const MAX_PHONE_DIGITS: usize = 18;

/// A calling code and its frozen ranges of valid numbers.
pub struct Country {
    pub code: &'static str,
    /// Comma-separated ISO region codes, with the main region first.
    regions: &'static str,
    /// The trunk prefix that precedes a national number, such as `0`.
    trunk: &'static str,
    /// One line per class of numbers, giving the number length, the prefix length and the ranges of prefixes.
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

    /// Returns the plan for the digits after this country's code. They may start with the trunk prefix, because people
    /// also write `+44 (0)20`.
    pub fn plan(&self) -> &NumberingPlan {
        self.after_code.get_or_init(|| NumberingPlan::new(&[(self, ""), (self, self.trunk)]))
    }

    /// Returns each range of valid numbers, with `prefix` prepended, as `(length, range, class index)`.
    fn ranges(&self, prefix: &str) -> impl Iterator<Item = (usize, Range<u64>, usize)> {
        let prefix_len = prefix.len();
        let prefix = prefix.parse::<u64>().unwrap_or(0);
        self.classes.lines().enumerate().flat_map(move |(class, line)| {
            let mut fields = line.split(' ');
            let [len, digits] = [(); 2].map(|()| fields.next().and_then(|text| text.parse().ok()).unwrap_or(0usize));
            fields.filter(move |_| prefix_len + len <= MAX_PHONE_DIGITS).filter_map(move |range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let start =
                    |leading_digits: u64| prefix * POWERS_OF_TEN[len] + leading_digits * POWERS_OF_TEN[len - digits];
                Some((prefix_len + len, start(first.parse().ok()?)..start(last.parse::<u64>().ok()? + 1), class))
            })
        })
    }
}

/// Returns the plan for the digits after a calling code, even if no country has that code.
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
    /// How many numbers of the class come before this run.
    rank: u64,
    class: u32,
}

#[derive(Default)]
struct Class {
    runs: Vec<Run>,
    size: u64,
    is_valid: bool,
}

/// Partitions all digit strings into classes. The numbers in a class have the same length, and are valid in the same
/// regions and for the same types of line. Numbers that are not valid anywhere are grouped by their first digit.
pub struct NumberingPlan {
    runs_by_length: Vec<Vec<Run>>,
    classes: Vec<Class>,
}

/// A number's position in its class or, if the class is small, in its part of the class.
#[derive(Clone, Copy)]
pub struct Place {
    class: u32,
    /// How many numbers of the class come before this part.
    skipped: u64,
    pub rank: u64,
    pub class_size: u64,
    pub is_valid: bool,
}

/// Returns the range of ranks in the part that contains `rank`. The cipher caches one table per small domain size, so a
/// small class is split into parts of only a few sizes: 1, 2, 4 or 8 times a power of ten.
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
    /// Builds the plan for numbers without a `+`, which may belong to any of `countries`.
    pub fn national(countries: &[&'static Country]) -> Self {
        let forms = countries.iter().flat_map(|&country| [(country, country.trunk), (country, country.code)]);
        Self::new(&forms.collect::<Vec<_>>())
    }

    /// `forms` pairs each country with the digits that precede its numbers.
    fn new(forms: &[(&Country, &str)]) -> Self {
        // For each length, collect the numbers at which each form's class ranges start and end.
        let mut changes = vec![Vec::new(); MAX_PHONE_DIGITS + 1];
        for (form, (country, prefix)) in forms.iter().enumerate() {
            for (len, range, class) in country.ranges(prefix) {
                changes[len].extend([(range.start, Some(class), form), (range.end, None, form)]);
            }
        }
        let mut plan = Self { runs_by_length: vec![Vec::new(); MAX_PHONE_DIGITS + 1], classes: Vec::new() };
        for (len, mut changes) in changes.into_iter().enumerate().skip(1) {
            changes.sort_unstable();
            plan.add_length(len, &changes, forms.len());
        }
        plan
    }

    fn add_length(&mut self, len: usize, changes: &[(u64, Option<usize>, usize)], forms: usize) {
        let unit = POWERS_OF_TEN[len - 1];
        // `00` starts an international number, so no other number may be masked to start with it.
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
            // Numbers with a leading zero get separate classes, because an integer column would lose the zero.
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

    /// Returns the position of `number`, which has `len` digits. `len` must be from 1 to [`MAX_PHONE_DIGITS`].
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

    /// Returns the number with this rank in the same class and part as `place`.
    #[inline]
    pub fn number(&self, place: Place, rank: u64) -> u64 {
        let runs = &self.classes[place.class as usize].runs;
        let rank = place.skipped + rank;
        let run = runs[runs.partition_point(|run| run.rank <= rank) - 1];
        run.first + rank - run.rank
    }
}
