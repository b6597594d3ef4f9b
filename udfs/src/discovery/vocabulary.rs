//! The words of table and column names that say what is harmless, and what a table is about. They are English, German,
//! French, Spanish, Italian and Dutch, with some of other European languages and the abbreviations of older systems, in
//! lower case and with no accents.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

/// A set of words, each of which also counts in the plural.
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

    /// Whether `word` is one of these, or starts with one that ends in `*`.
    pub fn has_start(&self, word: &str) -> bool {
        self.has(word) || (4..=word.len()).filter_map(|len| word.get(..len)).any(|start| self.has(&format!("{start}*")))
    }

    /// The length of the longest of these that `word` is or, as a compound, ends in.
    pub fn ending(&self, word: &str) -> Option<usize> {
        let starts = word.char_indices().map(|(at, _)| at).filter(|&at| at == 0 || at >= 3 && word.len() - at >= 4);
        // An everyday word is no compound: a `passport` is no `port`.
        starts
            .take(if is_common_word(word) { 1 } else { usize::MAX })
            .find(|&at| self.has(&word[at..]))
            .map(|at| word.len() - at)
    }

    /// Whether `word` is one of these, or a compound that starts or ends with one.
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

/// The word that an abbreviation of older systems stands for.
pub fn expansion(abbreviation: &str) -> Option<&'static str> {
    static WORDS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let lines = include_str!("words/abbreviations.txt").lines().filter_map(|line| line.split_once(' '));
        lines.flat_map(|(word, abbreviations)| abbreviations.split(' ').map(move |short| (short, word))).collect()
    });
    WORDS.get(abbreviation).copied()
}

/// Words of software that a dictionary lacks.
const TECHNICAL: &str = "admin administrator anonymous analytics android api app asc async auth avatar backend blog boolean \
    browser chat checkbox checkout chrome cms config cron css csv dashboard datetime desc desktop dev dropdown edge email \
    emails firefox frontend homepage html http https inbox ios javascript json linux login logout macos markdown meta \
    metadata moderator newsletter null offline onboarding online password pdf permalink plugin plugins popup postmaster \
    png jpeg jpg preview query readonly refund refunded repo safari sidebar signin signup sms sql subscriber superuser \
    sync textile thumbnail timeline timeout timestamp timezone todo toolbar tooltip uncategorized unsubscribe \
    unsubscribed upload url username utf webhook webmaster website widget widgets wiki wishlist workflow workspace xml";

/// Those who have rows of their own.
pub static PEOPLE: Words = Words::new(include_str!("words/people.txt"));

/// Tables whose rows belong to people, whatever they refer to.
pub static BELONGINGS: Words = Words::new(include_str!("words/belongings.txt"));

/// Tables whose every fact is about someone's health or record.
pub static HEALTH: Words = Words::new(include_str!("words/health.txt"));

/// Tables whose amounts are what someone earns.
pub static PAYROLL: Words = Words::new(include_str!("words/payroll.txt"));

/// Tables that are not about people, even where they name an owner or an author.
pub static THINGS: Words = Words::new(include_str!("words/things.txt"));

/// Tables that are of things unless they refer to people.
pub static LISTS: Words = Words::new(include_str!("words/lists.txt"));

/// What stands around the word that says what a table is of.
pub static TABLE_FILLERS: Words = Words::new(include_str!("words/table_fillers.txt"));

pub static IDS: Words = Words::new(include_str!("words/ids.txt"));

pub static NUMBERS: Words = Words::new(include_str!("words/numbers.txt"));

/// What has numbers of its own, which tell nothing of a person.
pub static PAPERS: Words = Words::new(include_str!("words/papers.txt"));

pub static CODES: Words = Words::new(include_str!("words/codes.txt"));

pub static FLAGS: Words = Words::new(include_str!("words/flags.txt"));

pub static TIMES: Words = Words::new(include_str!("words/times.txt"));

/// What happens, so that its date is no birthday however old it is.
pub static EVENTS: Words = Words::new(include_str!("words/events.txt"));

pub static AMOUNTS: Words = Words::new(include_str!("words/amounts.txt"));

pub static LABELS: Words = Words::new(include_str!("words/labels.txt"));

/// They may follow the word that says what a column holds, as in `phone_home` or `password_hash`.
pub static QUALIFIERS: Words = Words::new(include_str!("words/qualifiers.txt"));

/// After a term, these make the column a fact about the data, as in `email_verified_at` or `address_id`.
pub static ABOUT: Words = Words::new(include_str!("words/about.txt"));

/// Before a term, these do, as in `has_phone`.
pub static QUESTIONS: Words = Words::new(include_str!("words/questions.txt"));

/// Columns that name what a row of a table of keys and values holds, best first.
pub const KEY_COLUMNS: [&str; 3] = [
    "key k cle clave chiave schluessel schlussel sleutel",
    "field fld feld champ campo veld attribute attr attribut atributo property prop setting option param parameter prm \
     var variable column col question merkmal",
    "name nm nom nombre naam code type",
];

/// Those who make or look after a thing, which is not about them for that.
pub const MAKERS: &str = "by user usr owner author creator editor admin manager mgr seller vendor assignee operator agent \
                          lead staff employee emp teacher tutor parent contact autor auteur autore responsable leiter \
                          instructor trainer coach lecturer professor organizer organiser buyer planner supervisor";

/// A work's title can be a person's name.
pub const TITLES: &str = "title titel titre titulo titolo";

/// What a row is called, as opposed to how it is described.
pub const NAME_COLUMNS: &str = "name nm nom nombre nome naam nazwa namn navn bezeichnung intitule denominazione";

pub const VALUE_COLUMNS: &str = "value val v wert valeur valor valore waarde";

/// The values that give a trait away, wherever they stand.
pub static TRAIT_VALUES: Words = Words::new(include_str!("words/trait_values.txt"));

/// Column names that only one language of the word lists has.
pub const LOCALE_MARKS: [(&str, &str); 3] = [
    ("de", "vorname nachname familienname wohnort ort stadt plz postleitzahl strasse anschrift bundesland"),
    ("fr", "prenom nom patronyme ville commune codepostal rue voie courriel"),
    ("es", "apellido apellidos nombre ciudad localidad municipio poblacion calle domicilio direccion correo"),
];
