//! The statements with which a MySQL or MariaDB target follows the source's schema.

use veilflow_connectors::sql::Joined;
use veilflow_connectors::{Catalog, Definition, DefinitionKind, Definitions, Error, Result};
use veilflow_sql::{Removal, SchemaEditor, Session, Step, drop_statement};

use crate::grants::Grants;
use crate::session::MySqlSession;
use crate::{definitions, triggers};

impl MySqlSession {
    fn is_mariadb(&self) -> bool {
        self.dialect().title == crate::dialect::MARIADB.title
    }

    /// The statements that grant what has been granted on a routine. `None` if this user may not see that.
    fn routine_grants(&mut self, routine: &Definition) -> Result<Option<Vec<String>>> {
        let dialect = self.dialect();
        let kind = routine.id.split(' ').next().unwrap_or_default();
        let query = format!(
            "SELECT User, Host, Proc_priv FROM mysql.procs_priv WHERE Db = DATABASE() AND Routine_name = {} AND Routine_type = {}",
            dialect.literal(&routine.name),
            dialect.literal(&kind.to_uppercase())
        );
        let rows = match self.texts(&query, 3) {
            Err(error) if error.is_transient => return Err(error),
            Err(_) => return Ok(None),
            Ok(rows) => rows,
        };
        let grant = |row: &Vec<String>| {
            let privileges = row[2].replace("Grant", "GRANT OPTION");
            format!(
                "GRANT {privileges} ON {kind} {} TO {}@{}",
                dialect.quote(&routine.name),
                dialect.literal(&row[0]),
                dialect.literal(&row[1])
            )
        };
        Ok(Some(rows.iter().map(grant).collect()))
    }

    /// One compound statement, which MariaDB runs to its end without a word to the client.
    fn compound(&self, steps: &[Step]) -> String {
        let dialect = self.dialect();
        let block = |(position, step): (usize, &Step)| {
            let statements =
                step.statements.iter().map(|sql| format!("EXECUTE IMMEDIATE {};", dialect.literal(sql))).joined("\n");
            let handler = format!(
                "DECLARE EXIT HANDLER FOR SQLEXCEPTION SET @veilflow_failed = CONCAT(@veilflow_failed, '{position} ');"
            );
            format!(
                "BEGIN {} SET @veilflow_step = {position};\n{statements} END;",
                if step.is_optional { &handler } else { "" }
            )
        };
        format!("BEGIN NOT ATOMIC SET @veilflow_failed = '';\n{} END", steps.iter().enumerate().map(block).joined("\n"))
    }
}

impl SchemaEditor for MySqlSession {
    fn target_definitions(&mut self, catalog: &Catalog) -> Result<Definitions> {
        definitions::read(self, catalog, false)
    }

    fn removal(&mut self, object: &Definition, table: &str, is_succeeded: bool) -> Result<Removal> {
        let dialect = self.dialect();
        let name = dialect.quote(&object.name);
        let mut removal = Removal {
            drop: vec![drop_statement(dialect, object)],
            recreate: object.statements.clone(),
            ..Removal::default()
        };
        match object.kind {
            DefinitionKind::Check => {
                removal.drop = vec![format!("ALTER TABLE {table} DROP CONSTRAINT {name}")];
                removal.recreate =
                    vec![format!("ALTER TABLE {table} ADD CONSTRAINT {name} {}", object.statements.concat())];
            }
            DefinitionKind::Trigger => removal.recreate = triggers::definition(self, &object.name)?.into(),
            DefinitionKind::Sequence => removal
                .recreate
                .extend(object.position.map(|position| format!("DO SETVAL({name}, {}, 0)", position.value))),
            // Dropping a routine drops its grants.
            DefinitionKind::Function if is_succeeded && self.is_mariadb() => {
                removal.drop.clear();
                removal.recreate = object.statements.iter().map(|sql| self.replacing(sql)).collect();
            }
            DefinitionKind::Function => {
                let grants = self.routine_grants(object)?;
                removal.may_lose_grants = is_succeeded && grants.is_none();
                removal.recreate.extend(grants.iter().flatten().cloned());
                removal.regrant = grants.filter(|_| is_succeeded).unwrap_or_default();
            }
            _ => {}
        }
        removal.recreate.extend(["SET NAMES utf8mb4".into(), dialect.write_dialect.settings.concat()]);
        Ok(removal)
    }

    fn check_can_recreate(&mut self, trigger: &Definition) -> Result<()> {
        triggers::check_definer(self, &trigger.name)
    }

    fn other_definer(&mut self, object: &Definition) -> Result<Option<String>> {
        let dialect = self.dialect();
        let from = match object.kind {
            DefinitionKind::View => "VIEWS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME",
            DefinitionKind::Function => "ROUTINES WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_NAME",
            _ => return Ok(None),
        };
        let query = format!(
            "SELECT DEFINER FROM information_schema.{from} = {} AND DEFINER <> CURRENT_USER()",
            dialect.literal(&object.name)
        );
        let Some(definer) = self.texts(&query, 1)?.concat().pop() else { return Ok(None) };
        let grants = Grants::of(self)?;
        if !["SUPER", "SET USER", "SET_USER_ID", "SET_ANY_DEFINER"]
            .iter()
            .any(|privilege| grants.allow_everywhere(privilege))
        {
            let message = format!(
                "the target's {object} must be created again, and this user may not keep its definer {definer}"
            );
            return Err(Error::new(
                message,
                "connect as that user or one with SUPER, or drop the object in the target",
            ));
        }
        // A role has no host.
        let (user, host) = definer.rsplit_once('@').unwrap_or((&definer, ""));
        Ok(Some([user, host].iter().filter(|part| !part.is_empty()).map(|part| dialect.quote(part)).joined("@")))
    }

    fn replacing(&self, create: &str) -> String {
        match create.strip_prefix("CREATE ") {
            Some(rest) if self.is_mariadb() => format!("CREATE OR REPLACE {rest}"),
            _ => create.into(),
        }
    }

    fn add_partitions(&self, table: &str, wanted_options: &str, actual_options: &str) -> Option<String> {
        let partitioning =
            |options: &str| Some(options[options.find("PARTITION BY")?..].trim_end_matches("*/").trim_end().to_owned());
        let (wanted, actual) = partitioning(wanted_options).zip(partitioning(actual_options))?;
        let new = wanted.strip_prefix(actual.strip_suffix(')')?)?.strip_prefix(',')?;
        Some(format!("ALTER TABLE {table} ADD PARTITION ({new}"))
    }

    fn drop_swapped(&mut self, hidden: &str, successor: Option<&str>) -> Result<bool> {
        let drop = format!("DROP TABLE {hidden}");
        self.execute("SET foreign_key_checks = 1")?;
        let is_referenced = self.execute(&drop).is_err();
        self.execute("SET foreign_key_checks = 0")?;
        if is_referenced {
            self.execute(&drop)?;
            // A key whose parent is gone attaches to the next table of that name, and then follows it.
            successor
                .map_or(Ok(()), |name| self.execute(&format!("RENAME TABLE {name} TO {hidden}, {hidden} TO {name}")))?;
        }
        Ok(is_referenced)
    }

    fn run_to_completion(&mut self, steps: &[Step]) -> Result<Vec<usize>> {
        let purpose = |step: &Step| format!("cannot {}", step.purpose);
        if self.is_mariadb() {
            if let Err(error) = self.execute(&self.compound(steps)) {
                let position = self.texts("SELECT @veilflow_step", 1).unwrap_or_default().concat().concat();
                let step = position.parse().ok().and_then(|position: usize| steps.get(position));
                self.execute("ROLLBACK").ok();
                return Err(step.map_or(error.clone(), |step| error.within(purpose(step))));
            }
            let failed = self.texts("SELECT @veilflow_failed", 1)?.concat().concat();
            return Ok(failed.split_whitespace().filter_map(|position| position.parse().ok()).collect());
        }
        let mut failed = Vec::new();
        for (position, step) in steps.iter().enumerate() {
            match step.statements.iter().try_for_each(|sql| self.execute(sql)) {
                Err(error) if step.is_optional && !error.is_transient => failed.push(position),
                outcome => outcome.map_err(|error| error.within(purpose(step)))?,
            }
        }
        Ok(failed)
    }
}
