//! Keyed picks from the frozen word lists.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray};
use veilflow_data::{LOCALES, Words};

use crate::cipher::{Prf, below};
use crate::policy::{Accepts, Kernel, Masked, PolicyOption, Setup};
use crate::text::{fold_case, fold_single_char, rewrite, unpadded_rows};
use crate::{MaskError, Rule, RuleError};

pub(crate) const LOCALE: PolicyOption =
    PolicyOption::new("locale", Accepts::Choice(&LOCALES), "The language of the word list.");

pub(crate) const EXCEPT: PolicyOption =
    PolicyOption::new("except", Accepts::TextList, "Values to leave unchanged, such as `Anonymous`. Case is ignored.");

/// One word list per locale, parsed on first use.
pub(crate) struct WordLists {
    pub words: &'static Words,
    /// A picked word is at most this long, or as long as the original value. It therefore fits any column of at least
    /// this width, without depending on the column.
    pub width: usize,
    parsed: [OnceLock<Arc<WordList>>; 4],
}

impl WordLists {
    pub const fn new(words: &'static Words, width: usize) -> Self {
        Self { words, width, parsed: [const { OnceLock::new() }; 4] }
    }

    fn list(&self, locale: usize) -> &Arc<WordList> {
        self.parsed[locale].get_or_init(|| Arc::new(WordList::parse(self.words.texts[locale])))
    }

    /// The words of all locales.
    pub fn all(&self) -> impl Iterator<Item = &'static str> {
        self.words.texts.into_iter().flat_map(str::lines)
    }
}

pub(crate) fn locale(rule: &Rule) -> &str {
    rule.text("locale").unwrap_or(LOCALES[0])
}

#[derive(Clone, Copy)]
enum Case {
    AsListed,
    Upper,
    Lower,
}

impl Case {
    #[inline]
    fn of(value: &str) -> Self {
        if let [b'A'..=b'Z', b'a'..=b'z', ..] = value.as_bytes() {
            return Self::AsListed;
        }
        match (value.chars().any(char::is_uppercase), value.chars().any(char::is_lowercase)) {
            (true, false) => Self::Upper,
            (false, true) => Self::Lower,
            _ => Self::AsListed,
        }
    }
}

pub(crate) struct WordList {
    /// Every word in each [`Case`] and in case-folded form, concatenated.
    text: String,
    /// The offsets in `text` that delimit each word's four forms, shortest word first.
    bounds: Vec<[u32; 5]>,
    /// `up_to[n]` is the number of words with at most `n` characters.
    up_to: Vec<u32>,
}

const FOLDED: usize = 3;

impl WordList {
    fn parse(lines: &str) -> Self {
        // Upper case can be the longer form: ß becomes SS.
        let mut words: Vec<_> = lines.lines().map(|word| (word.to_uppercase().chars().count(), word)).collect();
        words.sort_unstable();
        let longest = words.last().map_or(0, |(chars, _)| *chars);
        let up_to = (0..=longest).map(|limit| words.partition_point(|(chars, _)| *chars <= limit) as u32).collect();
        let mut text = String::new();
        let mut folded = String::new();
        let bounds = words.iter().map(|(_, word)| {
            ["", word, &word.to_uppercase(), &word.to_lowercase(), fold_case(word, &mut folded)].map(|form| {
                text.push_str(form);
                text.len() as u32
            })
        });
        Self { bounds: bounds.collect(), text, up_to }
    }

    #[inline]
    fn form(&self, word: usize, form: usize) -> &str {
        &self.text[self.bounds[word][form] as usize..self.bounds[word][form + 1] as usize]
    }
}

/// Picks a word for each value. The word matches the value's case, and is never the value itself.
pub(crate) struct Picker {
    list: Arc<WordList>,
    width: usize,
    prf: Prf,
    except: Vec<String>,
}

impl Picker {
    /// Pickers with the same `purpose` pick the same word for a value.
    pub fn new(lists: &'static WordLists, purpose: &str, setup: &Setup) -> Result<Self, RuleError> {
        let list = lists.list(LOCALES.iter().position(|&known_locale| known_locale == locale(setup.rule)).unwrap_or(0));
        Ok(Self {
            list: list.clone(),
            width: lists.width,
            prf: setup.prf(purpose)?,
            except: setup.rule.texts("except").map(String::from).collect(),
        })
    }

    pub fn boxed(lists: &'static WordLists, setup: &Setup) -> Result<Box<dyn Kernel>, RuleError> {
        setup.require_width(lists.width, NARROW_COLUMN_HELP)?;
        Ok(Box::new(Self::new(lists, lists.words.name, setup)?))
    }

    /// Picks a word for each value, using the list's default length limit.
    pub fn pick<'a>(&self, values: impl Iterator<Item = &'a str> + Clone) -> Vec<Pick<'_>> {
        self.pick_within(values, |chars| chars.max(self.width))
    }

    /// Picks a word for each value. `limit` maps the value's length to the word's maximum length, in characters.
    pub fn pick_within<'a>(
        &self,
        values: impl Iterator<Item = &'a str> + Clone,
        limit: impl Fn(usize) -> usize,
    ) -> Vec<Pick<'_>> {
        let mut folded = String::new();
        let blocks: Vec<_> = values.clone().map(|value| self.prf.folded_block(value, &mut folded)).collect();
        let picks = values.zip(self.prf.draw(blocks)).map(|(value, draw)| {
            let ascii = value.is_ascii();
            let chars = if ascii { value.len() } else { value.chars().count() };
            let choices = self.list.up_to[limit(chars).min(self.list.up_to.len() - 1)] as usize;
            let mut word = below(draw, choices as u64) as usize;
            let listed = self.list.form(word, FOLDED);
            let may_be_original = match value.as_bytes().first() {
                Some(128..) => {
                    value.chars().next().and_then(fold_single_char).is_none_or(|initial| listed.starts_with(initial))
                }
                first => first.is_some_and(|initial| listed.as_bytes()[0] == initial | 0x20),
            };
            if may_be_original
                && if ascii { listed.eq_ignore_ascii_case(value) } else { listed == fold_case(value, &mut folded) }
            {
                word = (word + 1) % choices;
            }
            Pick { word: self.list.form(word, Case::of(value) as usize), spare: draw as u32 }
        });
        picks.collect()
    }
}

pub(crate) const NARROW_COLUMN_HELP: &str = "use `format_preserving`, which keeps each value's length";

#[derive(Clone, Copy)]
pub(crate) struct Pick<'a> {
    pub word: &'a str,
    /// Extra pseudorandom bits derived from the value, for generating a number to go with the word.
    pub spare: u32,
}

impl Kernel for Picker {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let picks = self.pick(unpadded_rows(values));
        let is_excepted = |value: &str| self.except.iter().any(|listed| listed.eq_ignore_ascii_case(value));
        rewrite(values, |row, value, text| text.push_str(if is_excepted(value) { value } else { picks[row].word }))
            .map(Masked::all_valid)
    }
}
