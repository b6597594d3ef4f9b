//! Finds the collections, all their fields with their types, and their indexes.

use std::collections::{BTreeSet, HashMap};

use futures::TryStreamExt;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, Document, doc};
use mongodb::{ClientSession, Database};
use veilflow_connectors::kept::{Kept, LEDGER};
use veilflow_connectors::{
    Column, Definition, Error, Kind, Native, Need, Portable, Result, Shape, Table, TableName, Type, UniqueKey, Unit,
    table_id,
};

use crate::documents::bson_type;
use crate::source::MongoSource;
use crate::{SYSTEM, driver_error, extended};

const MOST_FIELDS: usize = 10_000;

pub struct Collection {
    pub name: String,
    /// `collection`, `view` or `timeseries`.
    pub kind: String,
    pub options: Document,
}

pub async fn collections(database: &Database) -> Result<Vec<Collection>> {
    let listed: Vec<Document> = database
        .run_cursor_command(doc! {"listCollections": 1})
        .await
        .map_err(driver_error)?
        .try_collect()
        .await
        .map_err(driver_error)?;
    let mut all: Vec<Collection> = (listed.iter())
        .map(|listing| Collection {
            name: listing.get_str("name").unwrap_or_default().into(),
            kind: listing.get_str("type").unwrap_or_default().into(),
            options: listing.get_document("options").cloned().unwrap_or_default(),
        })
        .filter(|collection| !collection.name.starts_with("system."))
        .collect();
    all.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(all)
}

/// But for the one on `_id`.
pub async fn indexes(database: &Database, collection: &Collection) -> Result<Vec<Document>> {
    if collection.kind == "view" {
        return Ok(Vec::new());
    }
    let listed: Vec<Document> = database
        .run_cursor_command(doc! {"listIndexes": &collection.name})
        .await
        .map_err(driver_error)?
        .try_collect()
        .await
        .map_err(driver_error)?;
    Ok(listed.into_iter().filter(|index| index.get_str("name").ok() != Some("_id_")).collect())
}

/// The fields that an index is on, each with whether it descends, if it is no more than that.
pub fn plain_index(index: &Document) -> Option<Vec<(String, bool)>> {
    let direction =
        |order: &Bson| order.as_i32().map(f64::from).or(order.as_f64()).or(order.as_i64().map(|number| number as f64));
    let keys = index
        .get_document("key")
        .ok()?
        .iter()
        .map(|(name, order)| Some((name.clone(), direction(order)? < 0.0)).filter(|_| !name.contains(['.', '$'])));
    keys.collect::<Option<_>>().filter(|_| !index.contains_key("partialFilterExpression"))
}

pub fn unique_keys(indexes: &[Document]) -> impl Iterator<Item = UniqueKey> {
    indexes.iter().filter(|index| index.get_bool("unique").unwrap_or(false)).filter_map(|index| {
        let columns: Vec<String> = index.get_document("key").ok()?.keys().cloned().collect();
        let name = index.get_str("name").ok().map(String::from);
        columns.iter().all(|column| !column.contains('.')).then(|| UniqueKey {
            name,
            columns,
            indirect: plain_index(index).is_none(),
        })
    })
}

/// By collection.
pub async fn kept(database: &Database) -> Result<HashMap<String, Kept>> {
    let ledger: Vec<Document> = database
        .collection(LEDGER)
        .find(doc! {"kept": {"$exists": true}})
        .await
        .map_err(driver_error)?
        .try_collect()
        .await
        .map_err(driver_error)?;
    Ok(ledger
        .iter()
        .filter_map(|record| Some((record.get_str("_id").ok()?.into(), Kept::parse(record.get_str("kept").ok()?)?)))
        .collect())
}

/// Each field that some document has, in their order, with the names of its types.
#[derive(Default)]
struct Fields(Vec<(String, BTreeSet<String>)>);

impl Fields {
    /// Adds the fields of the documents that `first` lets through. Only names and types leave the server.
    async fn add(
        &mut self,
        database: &Database,
        session: &mut ClientSession,
        collection: &str,
        first: Document,
    ) -> Result<()> {
        let uuid = |byte| Binary { subtype: BinarySubtype::Uuid, bytes: vec![byte; 16] };
        let is_uuid = doc! {"$and": [{"$gte": ["$field.v", uuid(0)]}, {"$lte": ["$field.v", uuid(255)]}]};
        let pipeline = [
            first,
            doc! {"$project": {"_id": 0, "field": {"$objectToArray": "$$ROOT"}}},
            doc! {"$unwind": {"path": "$field", "includeArrayIndex": "place"}},
            doc! {"$group": {"_id": "$field.k", "types": {"$addToSet": {"$cond": [is_uuid, "uuid", {"$type": "$field.v"}]}}, "place": {"$max": "$place"}}},
            doc! {"$sort": {"place": 1, "_id": 1}},
            doc! {"$limit": MOST_FIELDS as i64 + 1},
        ];
        let mut found = database
            .collection::<Document>(collection)
            .aggregate(pipeline)
            .allow_disk_use(true)
            .session(&mut *session)
            .await
            .map_err(driver_error)?;
        while let Some(field) = found.next(session).await.transpose().map_err(driver_error)? {
            let name = field.get_str("_id").unwrap_or_default();
            let place = self.0.iter().position(|(known_name, _)| known_name == name).unwrap_or(self.0.len());
            self.0.extend((place == self.0.len()).then(|| (name.into(), BTreeSet::new())));
            self.0[place].1.extend(
                field.get_array("types").into_iter().flatten().filter_map(|type_name| Some(type_name.as_str()?.into())),
            );
        }
        let crowded = || {
            Error::new(
                format!("{collection} has over {MOST_FIELDS} fields at the top of its documents"),
                "skip the collection",
            )
        };
        if self.0.len() > MOST_FIELDS { Err(crowded()) } else { Ok(()) }
    }

    /// The first documents give the usual shape, and the server is quick to pass over all others that have it.
    async fn of(source: &MongoSource, collection: &Collection) -> Result<Self> {
        let database = &source.database;
        let mut fields = Self::default();
        let session = &mut source.session(collection.options.contains_key("capped")).await?;
        fields.add(database, session, &collection.name, doc! {"$limit": 1000}).await?;
        let types = |type_names: &BTreeSet<String>| {
            type_names
                .iter()
                .map(|type_name| type_name.replace("uuid", "binData"))
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
        };
        let plain = fields.0.iter().filter(|(name, _)| !name.is_empty() && !name.contains(['.', '$']));
        let properties: Document =
            plain.map(|(name, type_names)| (name.clone(), doc! {"bsonType": types(type_names)}.into())).collect();
        let others = doc! {"$nor": [{"$jsonSchema": {"properties": properties, "additionalProperties": false}}]};
        // A view may take long to compute, and is read only if a flow names it. A field that is missed fails that run.
        if collection.kind != "view" && source.may_have(collection, &others).await? {
            fields.add(database, session, &collection.name, doc! {"$match": others}).await?;
        }
        Ok(fields)
    }

    /// Whether the documents are still just what was written for this table.
    fn agree_with(&self, table: &Table) -> bool {
        self.0.iter().all(|(name, types)| match table.column_index(name).map(|index| &table.columns[index]) {
            Some(column) => {
                !column.absent
                    && types.iter().all(|type_name| {
                        type_name == "null" && column.nullable || bson_type(&column.ty).is_none_or(|ty| ty == type_name)
                    })
            }
            None => name == "_id",
        })
    }
}

fn column((name, types): (String, BTreeSet<String>)) -> Column {
    let ty = match types.iter().map(String::as_str).filter(|type_name| *type_name != "null").collect::<Vec<_>>()[..] {
        [] | ["string"] => Type::TEXT,
        ["objectId"] => Type::Text { max_chars: Some(24), padded: false },
        ["bool"] => Type::Boolean,
        ["int"] => Type::signed(32),
        ["long"] | ["int", "long"] => Type::signed(64),
        ["double"] | ["double", "int"] => Type::Float { bits: 64 },
        ["decimal"] => Type::Numeric,
        ["date"] => Type::Timestamp { unit: Unit::Millisecond, zone: Some("UTC".into()) },
        ["uuid"] => Type::Uuid,
        ["binData"] => Type::BYTES,
        _ => Type::Json,
    };
    let type_name = types.into_iter().collect::<Vec<_>>().join(",");
    let native = Native { system: SYSTEM.into(), type_name, travels_verbatim: true, ..Native::default() };
    Column { nullable: name != "_id", native: Some(native), ..Column::new(name, ty) }
}

pub async fn describe(
    source: &MongoSource,
    collection: &Collection,
    kept: Option<Kept>,
) -> Result<(Table, Vec<Definition>)> {
    let name = TableName::bare(&collection.name);
    let indexes = indexes(&source.database, collection).await?;
    let id = table_id(&name);
    let mut fields = Fields::of(source, collection).await?;
    let is_foreign = |table: &Table| table.columns.iter().all(|column| column.native_in(SYSTEM).is_none());
    let table = kept
        .map(|kept| kept.table)
        .filter(|table| is_foreign(table) && fields.agree_with(table))
        .unwrap_or_else(|| {
            fields.0.extend(fields.0.is_empty().then(|| ("_id".into(), ["objectId".into()].into())));
            let primary_key = (collection.kind == "collection")
                .then(|| UniqueKey { columns: vec!["_id".into()], ..UniqueKey::default() });
            let mut table =
                Table { columns: fields.0.into_iter().map(column).collect(), primary_key, ..Table::default() };
            table.unique_keys =
                unique_keys(&indexes).filter(|key| table.column_indexes(&key.columns).is_some()).collect();
            table
        });
    let table = Table { name, definition: Some(id.clone()), is_view: collection.kind == "view", ..table };
    let base =
        Definition { system: SYSTEM.into(), id: id.clone(), name: collection.name.clone(), ..Definition::default() };
    let mut definitions = vec![match table.is_view {
        true => {
            Definition { kind: Kind::View, obstacle: Some("views of MongoDB are not carried".into()), ..base.clone() }
        }
        false => Definition {
            kind: Kind::Table,
            shape: Some(Shape::default()),
            statements: vec![extended::text_of(&collection.options)?],
            ..base.clone()
        },
    }];
    for index in &indexes {
        let name = index.get_str("name").unwrap_or_default();
        let is_unique = index.get_bool("unique").unwrap_or(false);
        let tops = index
            .get_document("key")
            .into_iter()
            .flat_map(Document::keys)
            .filter_map(|path| table.defined_as(path.split('.').next()?));
        let is_key = |key: &UniqueKey| key.name.as_deref() == Some(name);
        definitions.push(Definition {
            id: format!("index {name} of {}", table.name),
            kind: if is_unique { Kind::UniqueIndex } else { Kind::Index },
            name: name.into(),
            owner: Some(id.clone()),
            needs: tops.map(|column| Need { column: Some(column.name.clone()), ..Need::on(&id) }).collect(),
            statements: vec![extended::text_of(index)?],
            portable: match is_unique {
                true => (plain_index(index).is_some() || table.keys().any(|key| is_key(key) && !key.indirect))
                    .then_some(Portable::Key),
                false => plain_index(index).map(Portable::Index),
            },
            ..base.clone()
        });
    }
    Ok((table, definitions))
}
