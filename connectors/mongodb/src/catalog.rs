//! Lists the collections and their indexes, and infers their columns and types from the documents.

use std::collections::{BTreeSet, HashMap};

use futures::TryStreamExt;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, Document, doc};
use mongodb::{ClientSession, Database};
use veilflow_connectors::table_metadata::{LEDGER, StoredTableMetadata};
use veilflow_connectors::{
    Column, Definition, DefinitionKind, Dependency, Error, NativeColumn, PortableDefinition, Result, Shape, Table,
    TableName, Type, UniqueKey, Unit, table_id,
};

use crate::documents::bson_type;
use crate::source::MongoSource;
use crate::{SYSTEM, driver_error, extended_json};

const MAX_FIELDS: usize = 10_000;

pub struct Collection {
    pub name: String,
    /// `collection`, `view` or `timeseries`.
    pub kind: String,
    pub options: Document,
    pub uuid: Option<Bson>,
}

/// Runs a command that returns a cursor, and reads all its documents.
async fn list(database: &Database, command: Document) -> Result<Vec<Document>> {
    database.run_cursor_command(command).await.map_err(driver_error)?.try_collect().await.map_err(driver_error)
}

pub async fn collections(database: &Database) -> Result<Vec<Collection>> {
    let listed = list(database, doc! {"listCollections": 1}).await?;
    let mut collections: Vec<Collection> = (listed.iter())
        .map(|listing| Collection {
            name: listing.get_str("name").unwrap_or_default().into(),
            kind: listing.get_str("type").unwrap_or_default().into(),
            options: listing.get_document("options").cloned().unwrap_or_default(),
            uuid: listing.get_document("info").ok().and_then(|info| info.get("uuid").cloned()),
        })
        .filter(|collection| !collection.name.starts_with("system."))
        .collect();
    collections.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(collections)
}

/// Lists a collection's indexes, except the index on `_id`.
pub async fn indexes(database: &Database, collection: &Collection) -> Result<Vec<Document>> {
    if collection.kind == "view" {
        return Ok(Vec::new());
    }
    let listed = list(database, doc! {"listIndexes": &collection.name}).await?;
    Ok(listed.into_iter().filter(|index| index.get_str("name").ok() != Some("_id_")).collect())
}

/// The fields of a plain index, each with whether it is descending. Returns `None` for a partial index, an index on a
/// path, or a special kind such as a text index.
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

/// The table definitions that earlier loads recorded in the ledger, by collection name.
pub async fn read_ledger(database: &Database) -> Result<HashMap<String, StoredTableMetadata>> {
    let cursor = database.collection(LEDGER).find(doc! {"kept": {"$exists": true}}).await.map_err(driver_error)?;
    let ledger: Vec<Document> = cursor.try_collect().await.map_err(driver_error)?;
    let parse = |record: &Document| {
        Some((record.get_str("_id").ok()?.into(), StoredTableMetadata::parse(record.get_str("kept").ok()?)?))
    };
    Ok(ledger.iter().filter_map(parse).collect())
}

/// Every top-level field that occurs in a collection, in document order, with the names of its BSON types.
#[derive(Default)]
struct FieldTypes(Vec<(String, BTreeSet<String>)>);

impl FieldTypes {
    /// Adds the fields of the documents that `first_stage` selects. Only names and types leave the server.
    async fn add(
        &mut self,
        database: &Database,
        session: &mut ClientSession,
        collection: &str,
        first_stage: Document,
    ) -> Result<()> {
        let uuid = |byte| Binary { subtype: BinarySubtype::Uuid, bytes: vec![byte; 16] };
        let is_uuid = doc! {"$and": [{"$gte": ["$field.v", uuid(0)]}, {"$lte": ["$field.v", uuid(255)]}]};
        let pipeline = [
            first_stage,
            doc! {"$project": {"_id": 0, "field": {"$objectToArray": "$$ROOT"}}},
            doc! {"$unwind": {"path": "$field", "includeArrayIndex": "place"}},
            doc! {"$group": {
                "_id": "$field.k",
                "types": {"$addToSet": {"$cond": [is_uuid, "uuid", {"$type": "$field.v"}]}},
                "place": {"$max": "$place"}
            }},
            doc! {"$sort": {"place": 1, "_id": 1}},
            doc! {"$limit": MAX_FIELDS as i64 + 1},
        ];
        let mut cursor = database
            .collection::<Document>(collection)
            .aggregate(pipeline)
            .allow_disk_use(true)
            .session(&mut *session)
            .await
            .map_err(driver_error)?;
        while let Some(field) = cursor.next(session).await.transpose().map_err(driver_error)? {
            let name = field.get_str("_id").unwrap_or_default();
            let (_, types) = match self.0.iter().position(|(known_name, _)| known_name == name) {
                Some(position) => &mut self.0[position],
                None => self.0.push_mut((name.into(), BTreeSet::new())),
            };
            types.extend(field.get_array("types").into_iter().flatten().filter_map(Bson::as_str).map(String::from));
        }
        let too_many_fields =
            || Error::new(format!("{collection} has over {MAX_FIELDS} top-level fields"), "skip the collection");
        if self.0.len() > MAX_FIELDS { Err(too_many_fields()) } else { Ok(()) }
    }

    /// Infers the fields from the first documents, then from all documents with a different shape. The server skips
    /// documents with the known shape quickly.
    async fn of(source: &MongoSource, collection: &Collection) -> Result<Self> {
        let database = &source.database;
        let mut fields = Self::default();
        let session = &mut source.session(collection.options.contains_key("capped")).await?;
        fields.add(database, session, &collection.name, doc! {"$limit": 1000}).await?;
        let types = |type_names: &BTreeSet<String>| {
            let distinct: BTreeSet<_> = type_names.iter().map(|name| name.replace("uuid", "binData")).collect();
            Vec::from_iter(distinct)
        };
        let plain_fields = fields.0.iter().filter(|(name, _)| !name.is_empty() && !name.contains(['.', '$']));
        let properties: Document = plain_fields
            .map(|(name, type_names)| (name.clone(), doc! {"bsonType": types(type_names)}.into()))
            .collect();
        let other_shapes = doc! {"$nor": [{"$jsonSchema": {"properties": properties, "additionalProperties": false}}]};
        // A view is only sampled, because it may be slow to compute and is read only if a flow names it. If the sample
        // misses a field, that run fails.
        if collection.kind != "view" && source.may_have_match(collection, &other_shapes).await? {
            fields.add(database, session, &collection.name, doc! {"$match": other_shapes}).await?;
        }
        Ok(fields)
    }

    /// Whether the documents still match the recorded definition `table`.
    fn matches_definition(&self, table: &Table) -> bool {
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

fn infer_column((name, types): (String, BTreeSet<String>)) -> Column {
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
    let native = NativeColumn { system: SYSTEM.into(), type_name, supports_verbatim: true, ..NativeColumn::default() };
    Column { nullable: name != "_id", native: Some(native), ..Column::new(name, ty) }
}

pub async fn describe(
    source: &MongoSource,
    collection: &Collection,
    kept: Option<StoredTableMetadata>,
) -> Result<(Table, Vec<Definition>)> {
    let name = TableName::bare(&collection.name);
    let indexes = indexes(&source.database, collection).await?;
    let id = table_id(&name);
    let mut fields = FieldTypes::of(source, collection).await?;
    let is_from_other_system = |table: &Table| table.columns.iter().all(|column| column.native_in(SYSTEM).is_none());
    let table = kept
        .map(|kept| kept.table)
        .filter(|table| is_from_other_system(table) && fields.matches_definition(table))
        .unwrap_or_else(|| {
            if fields.0.is_empty() {
                fields.0.push(("_id".into(), ["objectId".into()].into()));
            }
            let primary_key = (collection.kind == "collection")
                .then(|| UniqueKey { columns: vec!["_id".into()], ..UniqueKey::default() });
            let mut table =
                Table { columns: fields.0.into_iter().map(infer_column).collect(), primary_key, ..Table::default() };
            table.unique_keys =
                unique_keys(&indexes).filter(|key| table.column_indexes(&key.columns).is_some()).collect();
            table
        });
    let table = Table { name, definition: Some(id.clone()), is_view: collection.kind == "view", ..table };
    let base =
        Definition { system: SYSTEM.into(), id: id.clone(), name: collection.name.clone(), ..Definition::default() };
    let mut definitions = vec![match table.is_view {
        true => Definition {
            kind: DefinitionKind::View,
            obstacle: Some("MongoDB views are not copied".into()),
            ..base.clone()
        },
        false => Definition {
            kind: DefinitionKind::Table,
            shape: Some(Shape::default()),
            statements: vec![extended_json::document_to_text(&collection.options)?],
            ..base.clone()
        },
    }];
    for index in &indexes {
        let name = index.get_str("name").unwrap_or_default();
        let is_unique = index.get_bool("unique").unwrap_or(false);
        let indexed_columns = index
            .get_document("key")
            .into_iter()
            .flat_map(Document::keys)
            .filter_map(|path| table.defined_as(path.split('.').next()?));
        let is_key = |key: &UniqueKey| key.name.as_deref() == Some(name);
        definitions.push(Definition {
            id: format!("index {name} of {}", table.name),
            kind: if is_unique { DefinitionKind::UniqueIndex } else { DefinitionKind::Index },
            name: name.into(),
            owner: Some(id.clone()),
            needs: indexed_columns
                .map(|column| Dependency { column: Some(column.name.clone()), ..Dependency::on(&id) })
                .collect(),
            statements: vec![extended_json::document_to_text(index)?],
            portable: match is_unique {
                true => (plain_index(index).is_some() || table.keys().any(|key| is_key(key) && !key.indirect))
                    .then_some(PortableDefinition::Key),
                false => plain_index(index).map(PortableDefinition::Index),
            },
            ..base.clone()
        });
    }
    Ok((table, definitions))
}
