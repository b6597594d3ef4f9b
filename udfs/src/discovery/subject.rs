//! Decides which tables are about people, from their names, their contents and the tables that they reference.

use super::names::Name;
use super::vocabulary::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Subject {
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

#[derive(Clone, Copy, PartialEq)]
pub enum Head {
    Person,
    Belonging,
    Thing,
    List,
}

/// A table of templates is about things, whatever the templates are for. An `i18n` table holds similar texts.
const TEMPLATES: &str =
    "template templates tmpl tpl vorlage vorlagen modele modeles modello modelli sjabloon sjablonen";

/// Returns the kind of entity that a table's name denotes. The last recognised word decides, unless the name starts
/// with a lookup prefix, as `tipo_cliente` does.
pub fn head(name: &Name) -> Option<Head> {
    let lists = [(&THINGS, Head::Thing), (&LISTS, Head::List), (&BELONGINGS, Head::Belonging), (&PEOPLE, Head::Person)];
    let ending = |word: &String| {
        let endings = lists.iter().filter_map(|(list, head)| Some((list.ending(word)?, *head)));
        endings.max_by_key(|(len, _)| *len).map(|(_, head)| head)
    };
    let inside = |word: &String| lists.iter().rev().find(|(list, _)| list.is_in(word)).map(|(_, head)| *head);
    let mut words = name.words.iter().filter(|word| !TABLE_FILLERS.has(word)).rev();
    match name.words.first() {
        _ if name.has_among(TEMPLATES) || name.words == ["i", "n"] => Some(Head::Thing),
        Some(first)
            if crate::text::is_among("type tipo tipos tipi ref lkp lu dim cat", first) && !name.has(&PEOPLE) =>
        {
            Some(Head::List)
        }
        _ => words.clone().find_map(ending).or_else(|| words.find_map(inside)),
    }
}

/// What is known about a table without looking at related tables.
pub struct Clues {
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
    pub names_person: bool,
    /// The referenced person is the subject of the row, and not just its creator or owner.
    pub names_subject: bool,
    /// The table has few rows, and some of its values are sensitive traits.
    pub has_traits: bool,
    pub parents: Vec<usize>,
    /// The table has few columns and no dates, like a lookup table.
    pub is_narrow: bool,
    pub is_short: bool,
}

impl Clues {
    /// Whether the table is a migration tool's history. If its records were masked, the tool would rerun its
    /// migrations.
    fn is_of_migrations(&self) -> bool {
        self.name.has_among("databasechangelog flyway alembic migrations")
    }

    fn head(&self) -> Option<Head> {
        match head(&self.name) {
            _ if self.is_of_migrations() => Some(Head::Thing),
            None if self.has_companies => Some(Head::Thing),
            // The name can mislead: things rarely have an email address or a phone number each.
            Some(Head::Thing | Head::List) if self.is_directory && !self.has_companies => None,
            head => head,
        }
    }
}

pub fn subjects(tables: &[&Clues]) -> Vec<Subject> {
    let heads: Vec<Option<Head>> = tables.iter().map(|table| table.head()).collect();
    let mut children = vec![Vec::new(); tables.len()];
    for (child, table) in tables.iter().enumerate() {
        table.parents.iter().filter(|&&parent| parent != child).for_each(|&parent| children[parent].push(child));
    }
    // `user_roles` belongs to people. `wagtail_page` only has an owner, so it does not.
    let takes_after_parents = |table: usize| {
        heads[table] != Some(Head::Thing)
            || tables[table].names_subject
            || [&PEOPLE, &BELONGINGS].iter().any(|list| tables[table].name.has(list))
    };
    // A catalogue lists things such as branches or price plans, whatever the table is called.
    let is_catalogue = |table: usize| tables[table].has_names_of_things && !children[table].is_empty();
    let is_of_people = |&table: &usize| {
        let Clues { has_identities, has_contacts, names_person, is_directory, .. } = *tables[table];
        let has_contacts = (has_contacts || is_directory) && !is_catalogue(table);
        // In some languages the head noun comes first, as in `reservas_habitacion`.
        let is_record = [&HEALTH, &PAYROLL, &BELONGINGS]
            .iter()
            .any(|list| tables[table].name.words.first().is_some_and(|word| list.is_in(word)))
            && children[table].is_empty()
            && !tables[table].is_short
            && !tables[table].is_of_migrations();
        match heads[table] {
            Some(Head::Person | Head::Belonging) => true,
            Some(Head::Thing | Head::List) => has_identities || is_record || names_person && takes_after_parents(table),
            None => {
                has_identities
                    || has_contacts
                    || names_person
                    || is_record
                    || tables[table].name.has(&HEALTH) && children[table].is_empty()
            }
        }
    };
    let mut pending: Vec<usize> = (0..tables.len()).filter(is_of_people).collect();
    let mut subjects: Vec<Subject> = (0..tables.len())
        .map(|table| {
            let is_lookup = tables[table].is_narrow && !children[table].is_empty();
            if heads[table].is_some() || is_lookup { Subject::Things } else { Subject::Unknown }
        })
        .collect();
    while let Some(table) = pending.pop() {
        if std::mem::replace(&mut subjects[table], Subject::People) != Subject::People {
            pending.extend(children[table].iter().filter(|&&child| takes_after_parents(child)));
        }
    }
    // If the source has people, an unknown table is probably about them too, unless it looks like a lookup table or is
    // referenced like one.
    if subjects.contains(&Subject::People) {
        for (table, subject) in subjects.iter_mut().enumerate().filter(|(_, subject)| **subject == Subject::Unknown) {
            let Clues { name, is_narrow, is_short, .. } = tables[table];
            let is_list =
                if children[table].is_empty() { *is_narrow && *is_short } else { *is_short || name.is_readable() };
            if !is_list && !is_catalogue(table) {
                *subject = Subject::People;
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
                Some(Head::Person) => true,
                Some(Head::Belonging) => identities > 1,
                _ => identities > 0,
            },
            is_health: table.has(&HEALTH),
            is_payroll: table.has(&PAYROLL),
            is_obscure: table.has_unknown_part(),
        }
    }
}
