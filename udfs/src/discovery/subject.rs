//! Decides which tables are about people, from their names, their contents and the tables that they reference.

use super::names::Name;
use super::vocabulary::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TableSubject {
    /// The table is not about people. Its columns are copied unless they are clearly personal or secret.
    Things,
    /// There is no evidence either way. Columns that could hide personal data are masked too.
    #[default]
    Unknown,
    /// The table is about people, references them or belongs to them. Its columns are copied only if they are shown to
    /// be harmless.
    People,
}

/// Further details of a table that is about people.
#[derive(Clone, Copy, Default)]
pub struct Topic {
    pub has_people_as_rows: bool,
    pub is_health: bool,
    pub is_payroll: bool,
    /// The table's name is too abbreviated to show what it records about people.
    pub is_obscure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeadNoun {
    Person,
    PersonalRecord,
    Thing,
    List,
}

/// A table of templates is about things, whatever the templates are for. An `i18n` table holds similar texts.
const TEMPLATES: &str =
    "template templates tmpl tpl vorlage vorlagen modele modeles modello modelli sjabloon sjablonen";

/// Returns the kind of entity that a table's name denotes. The last recognised word decides, unless the name starts
/// with a lookup prefix, as `tipo_cliente` does.
pub fn head(name: &Name) -> Option<HeadNoun> {
    let lists = [
        (&THINGS, HeadNoun::Thing),
        (&LISTS, HeadNoun::List),
        (&BELONGINGS, HeadNoun::PersonalRecord),
        (&PEOPLE, HeadNoun::Person),
    ];
    let ending = |word: &String| {
        let endings = lists.iter().filter_map(|(list, head)| Some((list.ending(word)?, *head)));
        endings.max_by_key(|(len, _)| *len).map(|(_, head)| head)
    };
    let inside = |word: &String| lists.iter().rev().find(|(list, _)| list.is_in(word)).map(|(_, head)| *head);
    let mut words = name.words.iter().filter(|word| !TABLE_FILLERS.has(word)).rev();
    match name.words.first() {
        _ if name.has_any_word(TEMPLATES) || name.words == ["i", "n"] => Some(HeadNoun::Thing),
        Some(first)
            if crate::text::is_among("type tipo tipos tipi ref lkp lu dim cat", first) && !name.has(&PEOPLE) =>
        {
            Some(HeadNoun::List)
        }
        _ => words.clone().find_map(ending).or_else(|| words.find_map(inside)),
    }
}

/// What is known about a table without looking at related tables.
pub struct TableSignals {
    pub name: Name,
    /// The table has people's names, birth dates or national identifiers.
    pub has_identities: bool,
    /// The table has contact details, such as streets or logins.
    pub has_contacts: bool,
    /// Many rows have a phone number, an email address, a first or last name, or a full name and a street.
    pub is_directory: bool,
    /// The rows have company names.
    pub has_companies: bool,
    /// The rows have names that are not people's names.
    pub has_names_of_things: bool,
    /// A column is named like a foreign key to a person.
    pub references_person: bool,
    /// The referenced person is the subject of the row, and not just its creator or owner.
    pub references_subject: bool,
    /// The table has few rows, and some of its values are sensitive traits.
    pub has_traits: bool,
    pub parents: Vec<usize>,
    /// The table has few columns and no dates, like a lookup table.
    pub is_narrow: bool,
    pub is_short: bool,
}

impl TableSignals {
    /// Whether the table is a migration tool's history. If its records were masked, the tool would rerun its
    /// migrations.
    pub fn is_migration_history(&self) -> bool {
        self.name.has_any_word("databasechangelog flyway alembic migrations")
    }

    fn head(&self) -> Option<HeadNoun> {
        match head(&self.name) {
            _ if self.is_migration_history() => Some(HeadNoun::Thing),
            None if self.has_companies => Some(HeadNoun::Thing),
            // The name can mislead: things rarely have an email address or a phone number each.
            Some(HeadNoun::Thing | HeadNoun::List) if self.is_directory && !self.has_companies => None,
            head => head,
        }
    }
}

pub fn subjects(tables: &[&TableSignals]) -> Vec<TableSubject> {
    let heads: Vec<Option<HeadNoun>> = tables.iter().map(|table| table.head()).collect();
    let mut children = vec![Vec::new(); tables.len()];
    for (child, table) in tables.iter().enumerate() {
        table.parents.iter().filter(|&&parent| parent != child).for_each(|&parent| children[parent].push(child));
    }
    // `user_roles` belongs to people. `wagtail_page` only has an owner, so it does not.
    let inherits_subject = |table: usize| {
        let belongs = || [&PEOPLE, &BELONGINGS].iter().any(|list| tables[table].name.has(list));
        heads[table] != Some(HeadNoun::Thing)
            || tables[table].references_subject
            || belongs() && !tables[table].is_migration_history()
    };
    // A catalogue lists things such as branches or price plans, whatever the table is called.
    let is_catalogue = |table: usize| tables[table].has_names_of_things && !children[table].is_empty();
    let is_about_people = |&table: &usize| {
        let TableSignals { has_identities, has_contacts, references_person, is_directory, .. } = *tables[table];
        let has_contacts = (has_contacts || is_directory) && !is_catalogue(table);
        // In some languages the head noun comes first, as in `reservas_habitacion`.
        let is_record = [&HEALTH, &PAYROLL, &BELONGINGS]
            .iter()
            .any(|list| tables[table].name.words.first().is_some_and(|word| list.is_in(word)))
            && children[table].is_empty()
            && !tables[table].is_short
            && !tables[table].is_migration_history();
        match heads[table] {
            Some(HeadNoun::Person | HeadNoun::PersonalRecord) => true,
            Some(HeadNoun::Thing | HeadNoun::List) => {
                has_identities || is_record || references_person && inherits_subject(table)
            }
            None => {
                has_identities
                    || has_contacts
                    || references_person
                    || is_record
                    || tables[table].name.has(&HEALTH) && children[table].is_empty()
            }
        }
    };
    let mut pending: Vec<usize> = (0..tables.len()).filter(is_about_people).collect();
    let mut subjects: Vec<TableSubject> = (0..tables.len())
        .map(|table| {
            let is_lookup = tables[table].is_narrow && !children[table].is_empty();
            if heads[table].is_some() || is_lookup { TableSubject::Things } else { TableSubject::Unknown }
        })
        .collect();
    while let Some(table) = pending.pop() {
        if std::mem::replace(&mut subjects[table], TableSubject::People) != TableSubject::People {
            pending.extend(children[table].iter().filter(|&&child| inherits_subject(child)));
        }
    }
    // If the source has people, an unknown table is probably about them too, unless it looks like a lookup table or is
    // referenced like one.
    if subjects.contains(&TableSubject::People) {
        for (table, subject) in
            subjects.iter_mut().enumerate().filter(|(_, subject)| **subject == TableSubject::Unknown)
        {
            let TableSignals { name, is_narrow, is_short, .. } = tables[table];
            let is_list =
                if children[table].is_empty() { *is_narrow && *is_short } else { *is_short || name.is_readable() };
            if !is_list && !is_catalogue(table) {
                *subject = TableSubject::People;
            }
        }
    }
    subjects
}

impl Topic {
    /// `identities` is the number of identifying fields, such as names and birth dates. A single one in a table such as
    /// orders only shows whose row it is.
    pub fn of(table: &Name, identities: usize) -> Self {
        Self {
            has_people_as_rows: match head(table) {
                Some(HeadNoun::Person) => true,
                Some(HeadNoun::PersonalRecord) => identities > 1,
                _ => identities > 0,
            },
            is_health: table.has(&HEALTH),
            is_payroll: table.has(&PAYROLL),
            is_obscure: table.has_unknown_abbreviation(),
        }
    }
}
