//! Turns a dump's CREATE and COMMENT statements into definitions.

use veilflow_connectors::sql::Joined;
use veilflow_connectors::tokens::{Token, after, before, following, span, split_list};
use veilflow_connectors::{Definition, DefinitionKind, Dependency};

use super::index::{Indexer, Statement, id_of, identifier, qualified_name, table_name};
use crate::catalog::Relation;
use crate::names::QualifiedName;
use crate::types::PgType;

/// The id of a constraint, trigger, rule or policy. `owner` is the id of its table or domain.
pub fn part_id(class: &str, name: &str, owner: &str) -> String {
    format!("{class} {} on {}", identifier(name), identity(owner))
}

pub fn identity(id: &str) -> &str {
    id.split_once(' ').map_or(id, |(_, identity)| identity)
}

pub fn in_schema(kind: DefinitionKind, class: &str, name: &QualifiedName, sql: &str) -> Definition {
    Definition {
        id: id_of(class, name),
        kind,
        schema: Some(name.0.clone()),
        name: name.1.clone(),
        statements: vec![sql.into()],
        ..Definition::default()
    }
}

pub fn part_of(owner: &str, kind: DefinitionKind, id: String, name: &str, sql: &str) -> Definition {
    Definition {
        id,
        kind,
        name: name.into(),
        owner: Some(owner.into()),
        statements: vec![sql.into()],
        ..Definition::default()
    }
}

/// Writes a sequence's options as the server's catalog query does, which is how the planner expects them.
pub fn sequence_statement(sql: &str) -> String {
    sql.replace("START WITH ", "START ").replace("INCREMENT BY ", "INCREMENT ")
}

/// The id of a routine, which has the types of its input arguments. `words` start at its name.
fn routine_id(sql: &str, words: &[Token]) -> Option<String> {
    let (name, rest) = qualified_name(words)?;
    let type_of = |argument: &[Token]| {
        let argument = before(argument, &["DEFAULT"]);
        let argument = ["IN", "INOUT", "VARIADIC"].iter().find_map(|mode| after(argument, mode)).unwrap_or(argument);
        let continues_type =
            |word: &Token| [".", "[", "(", "precision", "varying", "with", "without"].iter().any(|part| word.is(part));
        span(sql, &argument[usize::from(argument.get(1).is_some_and(|second| !continues_type(second)))..]).to_owned()
    };
    let arguments = split_list(rest)?.0.into_iter().filter(|argument| !argument[0].is("OUT") && !argument[0].is("*"));
    Some(format!("{}({})", id_of("routine", &name), arguments.map(type_of).joined(",")))
}

impl Indexer {
    pub fn create(&mut self, Statement { sql, words }: Statement) -> Option<()> {
        use DefinitionKind::*;
        const MODIFIERS: [&str; 5] = ["OR", "REPLACE", "UNLOGGED", "UNIQUE", "CONSTRAINT"];
        let rest = &words
            [1 + words[1..].iter().take_while(|word| MODIFIERS.iter().any(|modifier| word.is(modifier))).count()..];
        let named = |phrase: &str| after(rest, phrase).map(|rest| after(rest, "IF NOT EXISTS").unwrap_or(rest));
        let qualified = |phrase: &str| named(phrase).and_then(qualified_name);
        let plain = [
            ("COLLATION", Collation, "collation"),
            ("TEXT SEARCH DICTIONARY", TextSearchDictionary, "dictionary"),
            ("TEXT SEARCH CONFIGURATION", TextSearchConfiguration, "configuration"),
            ("SEQUENCE", Sequence, "relation"),
        ];
        if let Some((name, rest)) = qualified("TABLE") {
            return self.create_table(&name, rest, Statement { sql, words });
        } else if let Some(rest) = named("INDEX") {
            return self.create_index(rest, Statement { sql, words });
        } else if let Some((kind, class, name)) =
            plain.iter().find_map(|(phrase, kind, class)| Some((*kind, class, qualified(phrase)?.0)))
        {
            self.define(in_schema(kind, class, &name, &sequence_statement(sql)));
        } else if let Some((name, rest)) = qualified("TYPE") {
            self.create_type(&name, rest, sql);
        } else if let Some((name, rest)) = qualified("DOMAIN") {
            self.create_domain(&name, after(rest, "AS")?, Statement { sql, words })?;
        } else if let Some((kind, (name, _))) = [("VIEW", View), ("MATERIALIZED VIEW", MaterializedView)]
            .iter()
            .find_map(|(phrase, kind)| Some((*kind, qualified(phrase)?)))
        {
            // A view in a cycle comes twice: first as a stand-in, and then as it is.
            let view =
                Definition { is_unpopulated: kind == MaterializedView, ..in_schema(kind, "relation", &name, sql) };
            self.relations.insert(
                view.id.clone(),
                Relation { name: table_name(&name), definition: view.id.clone(), kind: 'v', ..Relation::default() },
            );
            self.define(view);
        } else if let Some((kind, words)) = [("FUNCTION", Function), ("PROCEDURE", Function), ("AGGREGATE", Aggregate)]
            .iter()
            .find_map(|(phrase, kind)| Some((*kind, named(phrase)?)))
        {
            let create =
                if kind == Function { format!("CREATE OR REPLACE {}", &sql[rest[0].start..]) } else { sql.into() };
            let routine = in_schema(
                kind,
                "routine",
                &qualified_name(words)?.0,
                &create.replacen("\n    SET search_path TO ", "\n SET search_path TO ", 1),
            );
            let is_untrusted = following(words, "LANGUAGE")
                .and_then(<[Token]>::first)
                .is_some_and(|language| language.is("c") || language.is("internal"));
            self.define(Definition { id: routine_id(sql, words)?, needs_superuser: is_untrusted, ..routine });
        } else if let Some((kind, class, words)) = [(Trigger, "trigger"), (Rule, "rule"), (Policy, "policy")]
            .iter()
            .find_map(|(kind, class)| Some((*kind, class, named(class)?)))
        {
            let name = words.first()?.value();
            let table =
                id_of("relation", &qualified_name(following(words, if kind == Rule { "TO" } else { "ON" })?)?.0);
            let roles = following(words, "TO")
                .filter(|_| kind == Policy)
                .map(|roles| before(roles, &["USING", "WITH"]))
                .unwrap_or_default();
            let roles =
                roles.iter().filter(|role| !role.is(",") && !role.is("PUBLIC")).map(|role| role.value()).collect();
            self.define(Definition { roles, ..part_of(&table, kind, part_id(class, &name, &table), &name, sql) });
        } else if let Some((name, rest)) = qualified("STATISTICS") {
            let table = id_of("relation", &qualified_name(following(rest, "FROM")?)?.0);
            self.define(Definition { owner: Some(table), ..in_schema(Statistics, "statistics", &name, sql) });
        } else if let Some([name, ..]) = named("SCHEMA") {
            let name = name.value();
            if name != crate::DEFAULT_SCHEMA && !name.starts_with("_veilflow") {
                self.define(Definition {
                    id: format!("schema {}", identifier(&name)),
                    kind: Schema,
                    name,
                    ..Definition::default()
                });
            }
        } else if let Some([name, rest @ ..]) = named("EXTENSION") {
            self.create_extension(name.value(), following(rest, "SCHEMA")?.first()?.value());
        } else if let Some((name, rest)) = qualified("OPERATOR") {
            let argument = |side| {
                split_list(&rest[rest.iter().position(|word| word.is("("))?..])?
                    .0
                    .into_iter()
                    .find_map(|option| Some(span(sql, after(option, side)?)))
            };
            let symbol = span(sql, before(named("OPERATOR")?, &["("]));
            let id =
                format!("operator {symbol}({},{})", argument("LEFTARG =").unwrap_or("NONE"), argument("RIGHTARG =")?);
            self.define(Definition { id, ..in_schema(Operator, "operator", &name, sql) });
        } else if let Some(words) = named("CAST") {
            let id = format!("cast {}", span(sql, &words[..words.len() - split_list(words)?.1.len()]));
            self.define(Definition { id, kind: Cast, statements: vec![sql.into()], ..Definition::default() });
        } else if named("DATABASE").is_none() {
            // Only the kind and the name are shown, since options may hold secrets.
            let head = before(rest, &["(", "OPTIONS", "CONNECTION", "FOR", "ON", "WITH", "USING"]);
            self.leave_out(span(sql, &head[..head.len().min(5)]).to_lowercase(), "Veilflow does not carry such things");
        }
        Some(())
    }

    /// An extension may need an earlier one.
    fn create_extension(&mut self, name: String, schema: String) {
        let earlier = self.definitions.values().filter(|definition| definition.kind == DefinitionKind::Extension);
        let needs = earlier.map(|extension| Dependency::on(&extension.id)).collect();
        let statements = vec![format!("CREATE EXTENSION {} SCHEMA {}", identifier(&name), identifier(&schema))];
        let id = format!("extension {}", identifier(&name));
        self.define(Definition {
            id,
            kind: DefinitionKind::Extension,
            name,
            other_name: Some(schema),
            statements,
            needs,
            ..Definition::default()
        });
    }

    fn define_type(&mut self, name: &QualifiedName, ty: PgType) {
        self.types.define(format!("{} . {}", name.0, name.1), false, PgType { name: name.1.clone(), ..ty });
    }

    fn create_type(&mut self, name: &QualifiedName, words: &[Token], sql: &str) {
        let mut definition = in_schema(DefinitionKind::Type, "type", name, sql);
        let list = |phrase| Some(split_list(after(words, phrase)?)?.0);
        let ty = if let Some(labels) = list("AS ENUM") {
            PgType { kind: 'e', labels: labels.iter().map(|label| label[0].value()).collect(), ..PgType::default() }
        } else if let Some(options) = list("AS RANGE") {
            definition.other_name =
                options.iter().find_map(|option| Some(qualified_name(after(option, "multirange_type_name =")?)?.0.1));
            PgType { kind: 'r', ..PgType::default() }
        } else if let Some(fields) = list("AS") {
            let field = |words: &[Token]| {
                let (oid, modifier) = self.types.resolve(before(&words[1..], &["COLLATE"]));
                (words[0].value(), oid, modifier)
            };
            PgType { kind: 'c', fields: fields.into_iter().map(field).collect(), ..PgType::default() }
        } else {
            definition.obstacle = Some("a type that is written in C is not carried".into());
            PgType { kind: 'b', ..PgType::default() }
        };
        self.define_type(name, ty);
        self.define(definition);
    }

    /// The checks become definitions of their own, as they are when they are read from a server.
    fn create_domain(&mut self, name: &QualifiedName, words: &[Token], statement: Statement) -> Option<()> {
        let (inner, modifier) = self.types.resolve(before(words, &["COLLATE", "DEFAULT", "NOT NULL", "CONSTRAINT"]));
        self.define_type(
            name,
            PgType {
                kind: 'd',
                inner,
                modifier,
                not_null: following(words, "NOT NULL").is_some(),
                ..PgType::default()
            },
        );
        let is_check =
            |at: &usize| words[*at].is("CONSTRAINT") && words.get(at + 2).is_some_and(|word| word.is("CHECK"));
        let starts: Vec<usize> = (0..words.len()).filter(is_check).chain([words.len()]).collect();
        let domain =
            in_schema(DefinitionKind::Domain, "type", name, &statement.sql[..words[..starts[0]].last()?.end()]);
        for check in starts.windows(2).map(|bounds| &words[bounds[0]..bounds[1]]) {
            self.add_domain_check(&domain.id, check, statement.sql)?;
        }
        self.define(domain);
        Some(())
    }

    /// `words` start at CONSTRAINT.
    pub fn add_domain_check(&mut self, domain: &str, words: &[Token], sql: &str) -> Option<()> {
        let name = words.get(1)?.value();
        let add = format!("ALTER DOMAIN {} ADD {}", identity(domain), span(sql, words));
        let check = part_of(domain, DefinitionKind::Check, part_id("constraint", &name, domain), &name, &add);
        self.define(Definition { is_unchecked: add.ends_with("NOT VALID"), ..check });
        Some(())
    }

    /// Returns `None` for a comment on something that is not copied.
    pub fn comment(&mut self, Statement { sql, words }: Statement) -> Option<()> {
        let subject = before(after(words, "COMMENT ON")?, &["IS"]);
        if let Some([name]) = after(subject, "SCHEMA") {
            self.definitions.get_mut(&format!("schema {}", identifier(&name.value())))?.statements.push(sql.into());
            return Some(());
        }
        let start = (0..subject.len()).find(|&at| qualified_name(&subject[at..]).is_some())?;
        let (name, rest) = qualified_name(&subject[start..])?;
        let of_class = ["relation", "type", "collation", "dictionary", "configuration", "statistics"]
            .map(|class| id_of(class, &name));
        let candidates = match subject {
            [class, part, on, ..] if on.is("ON") => vec![
                part_id(&class.value(), &part.value(), &of_class[0]),
                id_of("relation", &(name.0.clone(), part.value())),
            ],
            _ if after(rest, "(").is_some() => vec![routine_id(sql, &subject[start..])?],
            _ => of_class.into(),
        };
        let owner = candidates.into_iter().find(|id| self.definitions.contains_key(id))?;
        let column = after(rest, ".").and_then(<[Token]>::first).map(|column| column.value());
        let comment = part_of(
            &owner,
            DefinitionKind::Setting,
            format!("comment on {}", span(sql, subject).to_lowercase()),
            "comment",
            sql,
        );
        self.define(Definition { needs: vec![Dependency { column, ..Dependency::on(&owner) }], ..comment });
        Some(())
    }
}
