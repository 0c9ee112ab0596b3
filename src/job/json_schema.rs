//! The JSON Schema of job files, for editors. It is derived from the types that read them, and
//! their doc comments are what an editor shows.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::project::JobKeys;
use super::rest::{JsonPath, Rate};
use super::toml_file::{Names, SwitchOr, WordOr};
use super::{Size, Span};

pub fn json_schema() -> Schema {
    // A URL may be `${NAME}`.
    let trim = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format")));
    let mut settings = SchemaSettings::draft07().with_transform(trim);
    settings.inline_subschemas = true;
    settings.into_generator().into_root_schema_for::<JobKeys>()
}

impl<W: JsonSchema, T: JsonSchema> JsonSchema for WordOr<W, T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}Or{}", W::schema_name(), T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<W>(), generator.subschema_for::<T>()]})
    }
}

/// For a type with a reader of its own, which takes what another type takes.
macro_rules! written_as {
    ($own:ident $(<$inner:ident>)?, $like:ty) => {
        impl$(<$inner: JsonSchema>)? JsonSchema for $own$(<$inner>)? {
            fn schema_name() -> Cow<'static, str> {
                <$like>::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                <$like>::json_schema(generator)
            }
        }
    };
}

written_as!(Names, WordOr<String, Vec<String>>);
written_as!(SwitchOr<T>, WordOr<bool, T>);
written_as!(Size, WordOr<String, u64>);
written_as!(Span, String);
written_as!(JsonPath, String);
written_as!(Rate, String);
