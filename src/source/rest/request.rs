//! An endpoint with its placeholders filled in.

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use url::{Origin, Url};

use super::pager::Position;
use crate::error::{At, Error, Result};
use crate::job::rest::{
    Body, Endpoint, Paginator, Part, Placeholder, Target, Way, as_segment, as_text, join,
};
use crate::storage::http;

/// It holds no credentials yet.
#[derive(Clone)]
pub struct Request {
    pub url: Url,
    is_post: bool,
    headers: HeaderMap,
    body: Body<Value>,
    /// The one server that gets the credentials, the headers and the body.
    home: Origin,
}

impl Request {
    pub fn new(
        endpoint: &Endpoint,
        base: &Url,
        value_of: &dyn Fn(&Placeholder) -> Result<Value>,
    ) -> Result<Self> {
        let absolute = |text: &str| {
            Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
        };
        // A path that is one placeholder may be a link.
        let link = match &endpoint.path[..] {
            [Part::Placeholder(only)] => value_of(only)?.as_str().and_then(absolute),
            _ => None,
        };
        let path = join(&endpoint.path, value_of, as_segment)?;
        let has_dots =
            |path: &str| path.split(['/', '?']).any(|segment| matches!(segment, "." | ".."));
        if has_dots(&path) && !has_dots(&endpoint.name) {
            return Err(Error::input(
                "a value in the path is `.` or `..`, which would lead elsewhere",
            ));
        }
        let url = link
            .or_else(|| absolute(&path))
            .map_or_else(|| base.join(&format!("./{}", path.trim_start_matches('/'))), Ok)?;
        let mut request = Self {
            url,
            is_post: endpoint.is_post,
            headers: HeaderMap::new(),
            body: match &endpoint.body {
                Body::None => Body::None,
                Body::Json(json) => Body::Json(json.fill(value_of)?),
                Body::Data(data) => Body::Data(data.fill(value_of)?),
            },
            home: absolute(&endpoint.name).as_ref().unwrap_or(base).origin(),
        };
        for (name, value) in endpoint.params.fill(value_of)?.as_object().into_iter().flatten() {
            set_param(&mut request.url, name, value);
        }
        for (name, value) in pairs(&endpoint.headers.fill(value_of)?) {
            let place = || format!("header `{name}`");
            request.headers.append(
                HeaderName::try_from(name).at(place())?,
                HeaderValue::try_from(value).at(place())?,
            );
        }
        Ok(request)
    }

    pub fn at(&self, position: &Position, paginator: Option<&Paginator>) -> Self {
        let mut request = self.clone();
        match (position, paginator.map(|paginator| &paginator.way)) {
            (Position::Link(url), _) => request.go_to(url.clone()),
            (Position::Cursor(cursor), Some(Way::Cursor { to, .. })) => {
                request.set(to, cursor.clone())
            }
            (&Position::Count(count), Some(Way::Count(counter))) => {
                request.set(&counter.to, count.into());
                counter.limit.iter().for_each(|(to, limit)| request.set(to, (*limit).into()));
            }
            _ => {}
        }
        request
    }

    fn set(&mut self, target: &Target, value: Value) {
        match (target, &mut self.body) {
            (Target::Param(name), _) => set_param(&mut self.url, name, &value),
            (Target::Body(_), Body::None) => {
                self.body = Body::Json(Value::Null);
                self.set(target, value);
            }
            (Target::Body(keys), Body::Json(body) | Body::Data(body)) => {
                let place = keys.iter().fold(body, |body, key| {
                    if !body.is_object() {
                        *body = Value::Null;
                    }
                    &mut body[key]
                });
                *place = value;
            }
        }
    }

    fn go_to(&mut self, mut url: Url) {
        // A server behind a proxy often names itself without its TLS.
        let mut secure = url.clone();
        if secure.set_scheme("https").is_ok() && secure.origin() == self.home {
            url = secure;
        }
        self.url = url;
    }

    pub fn redirect(&mut self, url: Url, keeps_method: bool) {
        self.go_to(url);
        if !keeps_method {
            (self.is_post, self.body) = (false, Body::None);
        }
    }

    pub fn is_home(&self) -> bool {
        self.url.origin() == self.home
    }

    fn method(&self) -> Method {
        if self.is_post && self.is_home() { Method::POST } else { Method::GET }
    }

    /// `url` is its own, with whatever a key adds to that.
    pub fn build(&self, url: &Url) -> Result<RequestBuilder> {
        let request =
            http::api_request(self.method(), url)?.header(ACCEPT, "application/json, */*;q=0.5");
        if !self.is_home() {
            return Ok(request);
        }
        let request = match &self.body {
            Body::None if self.is_post => request.header(reqwest::header::CONTENT_LENGTH, 0),
            Body::None => request,
            Body::Json(json) => request.json(json),
            Body::Data(Value::String(text)) => {
                request.header(CONTENT_TYPE, "text/plain").body(text.clone())
            }
            Body::Data(form) => request.form(&Vec::from_iter(pairs(form))),
        };
        Ok(request.headers(self.headers.clone()))
    }
}

/// Without the query, where a key may be.
impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {}{}",
            self.method(),
            self.url.origin().ascii_serialization(),
            self.url.path()
        )
    }
}

/// A list gives a text for each of its values, and null gives none.
fn texts(value: &Value) -> impl Iterator<Item = String> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(as_text)
}

fn pairs(table: &Value) -> impl Iterator<Item = (&str, String)> {
    table
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(name, value)| texts(value).map(|text| (name.as_str(), text)))
}

/// The other params keep their spelling, since a link may be signed.
pub fn set_param(url: &mut Url, name: &str, value: &Value) {
    let is_other = |pair: &&str| {
        url::form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(own, _)| own != name)
    };
    let mut pairs = Vec::from_iter(
        url.query().unwrap_or_default().split('&').filter(is_other).map(str::to_owned),
    );
    pairs.extend(
        texts(value)
            .map(|text| format!("{}={}", as_segment(name).replace("%24", "$"), as_segment(&text))),
    );
    url.set_query(Some(pairs.join("&")).filter(|query| !query.is_empty()).as_deref());
}
