//! The words in table and column names that show what is harmless and what a table is about. They cover English,
//! German, French, Spanish, Italian and Dutch, some words of other European languages, and legacy abbreviations. All
//! are in lower case and have no accents.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

/// A set of words. Each word also matches its plural.
pub struct Words {
    text: &'static str,
    set: std::sync::OnceLock<HashSet<&'static str>>,
}

impl Words {
    const fn new(text: &'static str) -> Self {
        Self { text, set: std::sync::OnceLock::new() }
    }

    pub fn has(&self, word: &str) -> bool {
        let set = self.set.get_or_init(|| self.text.split_ascii_whitespace().collect());
        let mut stems = ["s", "es", "n", "en"].iter().filter_map(|plural| word.strip_suffix(plural));
        set.contains(word)
            || stems.any(|stem| stem.len() > 2 && set.contains(stem))
            || word.strip_suffix("ies").is_some_and(|stem| set.contains(&*format!("{stem}y")))
    }

    /// Whether `word` is in the set, or starts with an entry that ends in `*`.
    pub fn has_start(&self, word: &str) -> bool {
        self.has(word) || (4..=word.len()).filter_map(|len| word.get(..len)).any(|start| self.has(&format!("{start}*")))
    }

    /// Returns the length of the longest entry that equals `word`, or that ends it if `word` is a compound.
    pub fn ending(&self, word: &str) -> Option<usize> {
        let starts = word.char_indices().map(|(at, _)| at).filter(|&at| at == 0 || at >= 3 && word.len() - at >= 4);
        // A common word is not treated as a compound: a `passport` is not a `port`.
        starts
            .take(if is_common_word(word) { 1 } else { usize::MAX })
            .find(|&at| self.has(&word[at..]))
            .map(|at| word.len() - at)
    }

    /// Whether `word` is in the set, or is a compound that starts or ends with an entry.
    pub fn is_in(&self, word: &str) -> bool {
        let mut starts =
            word.char_indices().filter(|&(at, _)| at >= 5 && (word.len() - at >= 3 || &word[at..] == "nr"));
        self.ending(word).is_some() || !is_common_word(word) && starts.any(|(at, _)| self.has(&word[..at]))
    }
}

pub fn is_common_word(word: &str) -> bool {
    static COMMON: LazyLock<HashSet<&str>> =
        LazyLock::new(|| veilflow_data::COMMON_WORDS.lines().chain(TECHNICAL.split_ascii_whitespace()).collect());
    COMMON.contains(word)
}

/// Returns the word that a legacy abbreviation stands for.
pub fn expansion(abbreviation: &str) -> Option<&'static str> {
    static WORDS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let lines = include_str!("words/abbreviations.txt").lines().filter_map(|line| line.split_once(' '));
        lines.flat_map(|(word, abbreviations)| abbreviations.split(' ').map(move |short| (short, word))).collect()
    });
    WORDS.get(abbreviation).copied()
}

/// Software terms that the dictionary lacks.
const TECHNICAL: &str = "admin administrator anonymous analytics android api app asc async auth avatar backend blog boolean \
    browser chat checkbox checkout chrome cms config cron css csv dashboard datetime desc desktop dev dropdown edge email \
    emails firefox frontend homepage html http https inbox ios javascript json linux login logout macos markdown meta \
    metadata moderator newsletter null offline onboarding online password pdf permalink plugin plugins popup postmaster \
    png jpeg jpg preview query readonly refund refunded repo safari sidebar signin signup sms sql subscriber superuser \
    sync textile thumbnail timeline timeout timestamp timezone todo toolbar tooltip uncategorized unsubscribe \
    unsubscribed upload url username utf webhook webmaster website widget widgets wiki wishlist workflow workspace xml";

/// Words for people, such as `customer`.
pub static PEOPLE: Words = Words::new(include_str!("words/people.txt"));

/// Words for tables whose rows belong to people, whatever the tables reference.
pub static BELONGINGS: Words = Words::new(include_str!("words/belongings.txt"));

/// Words for tables in which every column concerns someone's health or personal record.
pub static HEALTH: Words = Words::new(include_str!("words/health.txt"));

/// Words for tables whose amounts are people's pay.
pub static PAYROLL: Words = Words::new(include_str!("words/payroll.txt"));

/// Words for tables that are not about people, even if they have an owner or an author.
pub static THINGS: Words = Words::new(include_str!("words/things.txt"));

/// Words for lookup tables, which are about things unless they reference people.
pub static LISTS: Words = Words::new(include_str!("words/lists.txt"));

/// Filler words in table names, such as `tbl`, which do not show what the table is about.
pub static TABLE_FILLERS: Words = Words::new(include_str!("words/table_fillers.txt"));

pub static IDS: Words = Words::new(include_str!("words/ids.txt"));

pub static NUMBERS: Words = Words::new(include_str!("words/numbers.txt"));

/// Words for business documents, such as `invoice`, whose numbers reveal nothing about a person.
pub static PAPERS: Words = Words::new(include_str!("words/papers.txt"));

pub static CODES: Words = Words::new(include_str!("words/codes.txt"));

pub static FLAGS: Words = Words::new(include_str!("words/flags.txt"));

pub static TIMES: Words = Words::new(include_str!("words/times.txt"));

/// Words for events. The date of an event is not a birth date, however old it is.
pub static EVENTS: Words = Words::new(include_str!("words/events.txt"));

pub static AMOUNTS: Words = Words::new(include_str!("words/amounts.txt"));

pub static LABELS: Words = Words::new(include_str!("words/labels.txt"));

/// Words that may follow the term for what a column holds, as in `phone_home` or `password_hash`.
pub static QUALIFIERS: Words = Words::new(include_str!("words/qualifiers.txt"));

/// Words that, after a term, show that the column is metadata, as in `email_verified_at` or `address_id`.
pub static ABOUT: Words = Words::new(include_str!("words/about.txt"));

/// Words that, before a term, show that the column is metadata, as in `has_phone`.
pub static QUESTIONS: Words = Words::new(include_str!("words/questions.txt"));

/// Names for the key column of a key-value table, strongest first.
pub const KEY_COLUMNS: [&str; 3] = [
    "key k cle clave chiave schluessel schlussel sleutel",
    "field fld feld champ campo veld attribute attr attribut atributo property prop setting option param parameter prm \
     var variable column col question merkmal",
    "name nm nom nombre naam code type",
];

/// Words for people who create or manage a thing. A reference to one does not make a table about people.
pub const CREATORS: &str = "by user usr owner author creator editor admin manager mgr seller vendor assignee operator agent \
                          lead staff employee emp teacher tutor parent contact autor auteur autore responsable leiter \
                          instructor trainer coach lecturer professor organizer organiser buyer planner supervisor";

/// Words for the person who is in charge of a thing, where [`PEOPLE`] would mislead about a table.
pub const OFFICES: &str = "by head chair chief principal convenor convener coordinator ceo cfo cto dpo pm approver organizer organiser \
                           leiter leitung chef direction jefe encargado coordinatore hoofd voorzitter beheerder";

/// Words for the title of a work, which can be a person's name.
pub const TITLES: &str = "title titel titre titulo titolo";

/// Words for a column that holds a row's name, as opposed to its description.
pub const NAME_COLUMNS: &str = "name nm nom nombre nome naam nazwa namn navn bezeichnung intitule denominazione";

pub const VALUE_COLUMNS: &str = "value val v wert valeur valor valore waarde";

/// Values that reveal a sensitive trait in any column.
pub static TRAIT_VALUES: Words = Words::new(include_str!("words/trait_values.txt"));

/// The names of languages and nationalities.
pub static LANGUAGES: Words = Words::new(include_str!("words/languages.txt"));

/// For each locale, column names that occur only in its language.
pub const LOCALE_MARKERS: [(&str, &str); 3] = [
    ("de", "vorname nachname familienname wohnort ort stadt plz postleitzahl strasse anschrift bundesland"),
    ("fr", "prenom nom patronyme ville commune codepostal rue voie courriel"),
    ("es", "apellido apellidos nombre ciudad localidad municipio poblacion calle domicilio direccion correo"),
];
