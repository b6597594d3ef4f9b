//! Which tables are about people: by their names, by what they hold, and by what they refer to.

use super::names::Name;
use super::vocabulary::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Subject {
    /// Its columns are copied unless they are plainly personal or secret.
    Things,
    /// Nothing says. What could hide personal data is masked too.
    #[default]
    Unknown,
    /// It is about people, or refers or belongs to them. Its columns are copied only if they are shown to be harmless.
    People,
}

/// What more is known of a table about people.
#[derive(Clone, Copy, Default)]
pub struct Topic {
    pub has_people_as_rows: bool,
    pub is_health: bool,
    pub is_payroll: bool,
    /// Its name is abbreviated past telling what it says of them.
    pub is_obscure: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Head {
    Person,
    Belonging,
    Thing,
    List,
}

/// Whatever they are templates of. `i18n` holds such texts too.
const TEMPLATES: &str =
    "template templates tmpl tpl vorlage vorlagen modele modeles modello modelli sjabloon sjablonen";

/// What a table's name is a name of: its last word that says, unless it starts as `tipo_cliente` does.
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

/// What is known of a table before its neighbours are.
pub struct Clues {
    pub name: Name,
    /// It has people's names, birth dates or national numbers.
    pub has_identities: bool,
    /// It has streets, logins or the like.
    pub has_contacts: bool,
    /// Many of its rows have a phone number, an email address or a person's name and a street.
    pub is_directory: bool,
    /// Its rows are named as companies are.
    pub has_companies: bool,
    /// Its rows have names, which are not people's.
    pub has_names_of_things: bool,
    /// A column is named as the key of a person.
    pub names_person: bool,
    /// That person is more than its maker or keeper.
    pub names_subject: bool,
    /// It is short, and some of its values are traits.
    pub has_traits: bool,
    pub parents: Vec<usize>,
    /// It has few columns and no dates, as a list of constants does.
    pub is_narrow: bool,
    pub is_short: bool,
}

impl Clues {
    /// A tool that finds its records changed runs its migrations again.
    fn is_of_migrations(&self) -> bool {
        self.name.has_among("databasechangelog flyway alembic migrations")
    }

    fn head(&self) -> Option<Head> {
        match head(&self.name) {
            _ if self.is_of_migrations() => Some(Head::Thing),
            None if self.has_companies => Some(Head::Thing),
            // A name can mislead, and few things have each an address or a number of their own to be reached at.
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
    // `user_roles` belongs to people, and `wagtail_page`, which only has an owner, does not.
    let takes_after_parents = |table: usize| {
        heads[table] != Some(Head::Thing)
            || tables[table].names_subject
            || [&PEOPLE, &BELONGINGS].iter().any(|list| tables[table].name.has(list))
    };
    // Such as branches and price plans, whatever their table is called.
    let is_catalogue = |table: usize| tables[table].has_names_of_things && !children[table].is_empty();
    let is_of_people = |&table: &usize| {
        let Clues { has_identities, has_contacts, names_person, is_directory, .. } = *tables[table];
        let has_contacts = (has_contacts || is_directory) && !is_catalogue(table);
        // The head comes first in some languages, as in `reservas_habitacion`.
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
    // Beside people, a table that nothing explains is likely theirs, unless it is a list or is referred to as one is.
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
    /// `identities` counts its names, birth dates and the like. One alone, in an order, only says whose it is.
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
