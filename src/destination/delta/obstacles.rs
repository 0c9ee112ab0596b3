//! What another writer may have put into a table that our commits would not honour.

use buoyant_kernel::Snapshot;
use buoyant_kernel::schema::{DataType, StructField};

use crate::schema::Column;

/// Features that ask nothing of a commit that adds or removes whole files, or that
/// [`obstacle`] looks for in the table's metadata.
const HARMLESS_FEATURES: [&str; 12] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];

pub fn obstacle(head: &Snapshot) -> Option<String> {
    let (protocol, metadata) =
        (head.table_configuration().protocol(), head.table_configuration().metadata());
    let mut features =
        protocol.writer_features().unwrap_or_default().iter().map(ToString::to_string);
    if let Some(feature) = features.find(|feature| !HARMLESS_FEATURES.contains(&feature.as_str())) {
        return Some(format!("it has the table feature {feature}"));
    }
    let settings = metadata.configuration();
    if settings.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none") {
        Some("it has column mapping".to_owned())
    } else if settings.keys().any(|key| key.starts_with("delta.constraints.")) {
        Some("it has CHECK constraints".to_owned())
    } else {
        head.schema()
            .fields()
            .find_map(|field| Some(format!("column `{}` {}", field.name(), field_obstacle(field)?)))
    }
}

fn field_obstacle(field: &StructField) -> Option<&'static str> {
    let rules = [
        "delta.invariants",
        "delta.generationExpression",
        "delta.identity.",
        "__CHAR_VARCHAR_TYPE_STRING",
    ];
    if field.metadata().keys().any(|key| rules.iter().any(|rule| key.as_str().starts_with(rule))) {
        return Some("is generated or has a constraint");
    }
    type_obstacle(field.data_type())
}

fn type_obstacle(data_type: &DataType) -> Option<&'static str> {
    let within = |is_nullable: bool, obstacle: Option<&'static str>| {
        obstacle.or((!is_nullable).then_some("has a part that is NOT NULL"))
    };
    match data_type {
        DataType::Struct(fields) => {
            fields.fields().find_map(|field| within(field.is_nullable(), field_obstacle(field)))
        }
        DataType::Array(array) => {
            within(array.contains_null(), type_obstacle(array.element_type()))
        }
        DataType::Map(map) => within(
            map.value_contains_null(),
            type_obstacle(map.key_type()).or(type_obstacle(map.value_type())),
        ),
        &DataType::TIMESTAMP_NTZ => Some("is a timestamp without a time zone"),
        _ => {
            let ours = Column::from_delta(&StructField::nullable("", data_type.clone()))
                .and_then(|column| column.to_delta());
            (!ours.is_ok_and(|ours| ours.data_type() == data_type))
                .then_some("has a type that freshet does not write")
        }
    }
}
