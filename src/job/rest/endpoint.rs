//! A resource's `endpoint`: the request that it makes, with what it inherits from `[source]`.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::{Table, Value};

use super::template::{Template, parts};
use super::{
    Auth, JsonPath, Paginator, PaginatorKeys, Part, Placeholder, RestConfig, Way, as_segment,
    as_text,
};
use crate::error::{At, Error, Result};
use crate::job::toml_file::WordOr;
use crate::job::{Incremental, ResourceKeys};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EndpointKeys {
    /// From `base_url`, or a whole URL. By default the resource's name.
    path: Option<String>,
    /// By default "GET".
    method: Method,
    /// The query. A list repeats a param.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    params: Table,
    /// Added to the source's.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    headers: Table,
    /// The body, as JSON.
    #[schemars(with = "Option<serde_json::Value>")]
    json: Option<Value>,
    /// The body: a table as a form, or plain text.
    #[schemars(with = "Option<serde_json::Value>")]
    data: Option<Value>,
    /// In place of the source's.
    auth: Option<Auth>,
    /// In place of the source's.
    paginator: Option<WordOr<String, PaginatorKeys>>,
    /// Where the records are. "$" is the whole reply. By default it is detected.
    data_selector: Option<JsonPath>,
    /// Replies to pass over.
    response_actions: Vec<ResponseAction>,
    /// A cursor, which lets only newer records through.
    incremental: Option<Incremental>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
enum Method {
    #[default]
    #[serde(rename = "GET", alias = "get")]
    Get,
    #[serde(rename = "POST", alias = "post")]
    Post,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResponseAction {
    /// The reply has this status.
    status_code: Option<u16>,
    /// The reply holds this text.
    content: Option<String>,
    /// Such a reply ends its chain of pages.
    #[serde(rename = "action")]
    _action: Action,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Ignore,
}

#[derive(Debug, Clone)]
pub enum Body<T> {
    None,
    Json(T),
    /// A table is sent as a form, and text as it is.
    Data(T),
}

#[derive(Debug, Clone)]
pub struct Endpoint {
    /// The path as the job spells it.
    pub name: String,
    pub path: Vec<Part>,
    pub is_post: bool,
    pub params: Template,
    pub headers: Template,
    pub body: Body<Template>,
    pub auth: Option<Auth>,
    /// None if it is to be detected, as is the selector.
    pub paginator: Option<Paginator>,
    pub selector: Option<JsonPath>,
    pub parent: Option<String>,
    /// Each key that is added to the records, and its place in the parent's record.
    pub from_parent: Vec<(String, JsonPath)>,
    /// The cursor's place in a record, in the source's own spelling.
    pub cursor_path: Option<JsonPath>,
    actions: Vec<ResponseAction>,
}

impl Endpoint {
    /// Also moves a cursor that the endpoint declares to the resource's own keys.
    pub(in crate::job) fn new(
        name: &str,
        resource: &mut ResourceKeys,
        client: &RestConfig,
    ) -> Result<Self> {
        let mut keys = match resource.endpoint.take() {
            Some(WordOr::Table(keys)) => *keys,
            Some(WordOr::Word(path)) => {
                EndpointKeys { path: Some(path), ..EndpointKeys::default() }
            }
            None => EndpointKeys::default(),
        };
        let mut cursors =
            Vec::from_iter(resource.incremental.take().into_iter().chain(keys.incremental));
        for (name, value) in &mut keys.params {
            as_placeholder(value, &mut cursors).at(format!("param `{name}`"))?;
        }
        resource.incremental = cursors.pop();
        if !cursors.is_empty() {
            return Err(Error::usage("a resource can have only one `incremental`"));
        }
        if let Some(cursor) = &resource.incremental {
            let bounds = [(&cursor.start_param, "start"), (&cursor.end_param, "end")];
            keys.params.extend(bounds.into_iter().filter_map(|(param, bound)| {
                Some((param.clone()?, format!("{{incremental.{bound}_value}}").into()))
            }));
        }
        let name = keys.path.unwrap_or(name.to_owned());
        let is_single = name
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .is_some_and(|last| last.starts_with('{') && last.ends_with('}'));
        let paginator = match keys.paginator {
            Some(own) => Paginator::new(own)?,
            // A single record takes no offset or page.
            None => client
                .paginator
                .clone()
                .map_or(Ok(None), Paginator::new)?
                .filter(|shared| !(is_single && matches!(shared.way, Way::Count(_)))),
        };
        let headers = client.headers.clone().into_iter().chain(keys.headers);
        let headers = headers.map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
        let path_of = |path: &String| JsonPath::parse(path).map_err(Error::usage);
        let mut endpoint = Self {
            path: parts(&with_params(&name, &mut keys.params)?)?,
            name,
            is_post: keys.method == Method::Post,
            params: Template::of_table(&keys.params)?,
            headers: Template::of_table(&headers)?,
            body: match (&keys.json, &keys.data) {
                (None, None) => Body::None,
                (Some(json), None) => Body::Json(Template::new(json)?),
                (None, Some(data)) => Body::Data(Template::new(data)?),
                _ => return Err(Error::usage("`endpoint` takes `json` or `data`, not both")),
            },
            auth: keys.auth.or(client.auth.clone()),
            paginator,
            selector: keys.data_selector.or(is_single.then_some(JsonPath(Vec::new()))),
            parent: None,
            from_parent: Vec::new(),
            cursor_path: resource
                .incremental
                .as_ref()
                .map(|keys| path_of(&keys.cursor_path))
                .transpose()?,
            actions: keys.response_actions,
        };
        endpoint.parent = endpoint.find_parent()?;
        for field in &resource.include_from_parent.0 {
            let parent = endpoint.parent.as_ref().ok_or_else(|| {
                Error::usage("`include_from_parent` needs a parent")
                    .with_hint("name one with {resources.PARENT.FIELD} in the endpoint")
            })?;
            endpoint.from_parent.push((format!("_{parent}_{field}"), path_of(field)?));
        }
        endpoint.auth.as_ref().map(Auth::check).transpose()?;
        if endpoint
            .actions
            .iter()
            .any(|action| action.status_code.is_none() && action.content.is_none())
        {
            return Err(Error::usage(
                "each of the `response_actions` needs a `status_code` or a `content`",
            ));
        }
        Ok(endpoint)
    }

    fn placeholders(&self) -> Vec<&Placeholder> {
        let mut all = Vec::from_iter(self.path.iter().filter_map(Part::placeholder));
        all.extend([&self.params, &self.headers].into_iter().flat_map(Template::placeholders));
        if let Body::Json(body) | Body::Data(body) = &self.body {
            all.extend(body.placeholders());
        }
        all
    }

    /// Whether a request names both ends of the cursor's range.
    pub fn has_both_ends(&self) -> bool {
        [Placeholder::Start, Placeholder::End].iter().all(|end| self.placeholders().contains(&end))
    }

    fn find_parent(&self) -> Result<Option<String>> {
        let mut parent = None;
        for placeholder in self.placeholders() {
            match placeholder {
                Placeholder::Parent(name, _) if parent.get_or_insert(name) != &name => {
                    return Err(Error::usage("a resource can have only one parent"));
                }
                Placeholder::Parent(..) => {}
                _ if self.cursor_path.is_none() => {
                    return Err(Error::usage("an {incremental.…} placeholder needs `incremental`"));
                }
                _ => {}
            }
        }
        Ok(parent.cloned())
    }

    pub fn ignores(&self, status: u16, body: &[u8]) -> bool {
        self.actions.iter().any(|ResponseAction { status_code, content, .. }| {
            status_code.is_none_or(|code| code == status)
                && content
                    .as_ref()
                    .is_none_or(|text| memchr::memmem::find(body, text.as_bytes()).is_some())
        })
    }
}

/// Turns dlt's `resolve` and `incremental` params into the placeholders that they stand for.
fn as_placeholder(value: &mut Value, cursors: &mut Vec<Incremental>) -> Result<()> {
    let Value::Table(keys) = value else { return Ok(()) };
    let kind = keys.remove("type");
    let text = |key| keys.get(key).and_then(Value::as_str);
    *value = match (kind.as_ref().and_then(Value::as_str), text("resource").zip(text("field"))) {
        (Some("resolve"), Some((parent, field))) => {
            format!("{{resources.{parent}.{field}}}").into()
        }
        (Some("incremental"), _) => {
            cursors.push(
                keys.clone()
                    .try_into()
                    .map_err(|error: toml::de::Error| Error::usage(error.message()))?,
            );
            "{incremental.start_value}".into()
        }
        _ => {
            return Err(Error::usage(
                "a table needs type = \"resolve\" with `resource` and `field`, or type = \"incremental\"",
            ));
        }
    };
    Ok(())
}

/// `{name}` in a path takes the param of that name.
fn with_params(path: &str, params: &mut Table) -> Result<String> {
    let mut filled = path.to_owned();
    let names = path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    for name in names.filter(|name| {
        !name.starts_with("resources.") && !name.starts_with("incremental.") && !path.contains("{{")
    }) {
        let value = params.remove(name).ok_or_else(|| {
            Error::usage(format!("the path has `{{{name}}}`, but there is no such param"))
                .with_hint("a parent's value is written {resources.PARENT.FIELD}")
        })?;
        let text = match Template::new(&value)? {
            plain if plain.placeholders().is_empty() => {
                let text = as_text(&plain.fill(&|_| Ok(Default::default()))?).unwrap_or_default();
                Vec::from_iter(text.split('/').map(as_segment)).join("/")
            }
            _ => value.as_str().unwrap_or_default().to_owned(),
        };
        filled = filled.replace(&format!("{{{name}}}"), &text);
    }
    Ok(filled)
}
