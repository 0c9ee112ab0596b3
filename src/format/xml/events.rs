//! An XML file as elements, attributes and text. Namespaces are left out, and no DTD is followed.

use std::borrow::Cow;
use std::io::{BufReader, Read, Take};
use std::sync::Arc;

use encoding_rs::Encoding;
use quick_xml::XmlVersion;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event as Xml};
use quick_xml::name::QName;

use crate::error::{Error, Result};
use crate::format::window::{MAX_RECORD_BYTES, too_large};
use crate::format::{Content, MEND};

const MAX_DEPTH: usize = 50;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Open(Name<'a>),
    Attribute(Name<'a>, &'a str),
    Text(&'a str),
    Close,
}

#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub local: &'a str,
    prefixed: &'a str,
    is_attribute: bool,
}

impl<'a> Name<'a> {
    fn new(name: QName<'a>, is_attribute: bool) -> Self {
        Self { local: name.local_name().into_inner(), prefixed: name.into_inner(), is_attribute }
    }

    /// What tells it from a sibling with the same local name.
    pub fn in_full(self) -> Cow<'a, str> {
        if self.is_attribute {
            format!("{}_attribute", self.prefixed).into()
        } else {
            self.prefixed.into()
        }
    }
}

pub struct Events {
    reader: quick_xml::Reader<BufReader<Take<Content>>>,
    buffer: Vec<u8>,
    depth: usize,
    pub line: u64,
}

/// UTF-16 has a BOM, and files that only claim to be UTF-16 are common.
pub fn declared_encoding(bytes: impl Read) -> Option<&'static Encoding> {
    let mut buffer = Vec::new();
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(bytes.take(1024)));
    let Ok(Xml::Decl(declaration)) = reader.read_event_into(&mut buffer) else { return None };
    let label = declaration.encoding()?.ok()?;
    Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding)
}

impl Events {
    pub fn new(content: Content) -> Self {
        let reader =
            quick_xml::Reader::from_reader(BufReader::with_capacity(64 << 10, content.take(0)));
        Self { reader, buffer: Vec::new(), depth: 0, line: 1 }
    }

    pub fn content(&self) -> &Content {
        self.reader.get_ref().get_ref().get_ref()
    }

    /// Gives events and their lines to `take`, until the file ends or a closing one gives false.
    pub fn read(&mut self, mut take: impl FnMut(Event, u64) -> Result<bool>) -> Result<()> {
        let mut goes_on = true;
        while goes_on {
            self.line += self.buffer.iter().filter(|&&byte| byte == b'\n').count() as u64;
            self.buffer.clear();
            // The library holds a whole tag or text in memory.
            self.reader.get_mut().get_mut().set_limit(MAX_RECORD_BYTES as u64);
            let event = self.reader.read_event_into(&mut self.buffer);
            if self.reader.get_ref().get_ref().limit() == 0 {
                return Err(too_large());
            }
            let (line, is_outside) = (self.line, self.depth == 0);
            let mut text = |text: &str| match is_outside {
                true if text.trim_ascii().is_empty() => Ok(true),
                true => Err(malformed("there is text outside the root element")),
                false => take(Event::Text(text), line).map(|_| true),
            };
            goes_on = match event.map_err(fault)? {
                Xml::Text(own) => text(&own.xml10_content())?,
                Xml::CData(own) => text(&own.xml10_content())?,
                Xml::GeneralRef(name) => match name.resolve_char_ref().map_err(fault)? {
                    Some(letter) => text(letter.encode_utf8(&mut [0; 4]))?,
                    None => text(resolve_predefined_entity(&name).ok_or_else(|| {
                        malformed(format!("the entity `&{};` is not one of XML's own", &*name))
                    })?)?,
                },
                Xml::Start(_) | Xml::Empty(_) if self.depth == MAX_DEPTH => {
                    return Err(Error::input(format!(
                        "elements are nested more than {MAX_DEPTH} levels deep"
                    ))
                    .with_hint(MEND));
                }
                Xml::Start(tag) => {
                    self.depth += 1;
                    open(&tag, |event| take(event, line)).map(|()| true)?
                }
                Xml::Empty(tag) => {
                    open(&tag, |event| take(event, line)).and_then(|()| take(Event::Close, line))?
                }
                Xml::End(_) => {
                    self.depth = self.depth.saturating_sub(1);
                    take(Event::Close, line)?
                }
                Xml::Eof if is_outside => false,
                Xml::Eof => return Err(malformed("the file ends inside an element")),
                _ => true,
            };
        }
        Ok(())
    }
}

fn open(tag: &BytesStart, mut take: impl FnMut(Event) -> Result<bool>) -> Result<()> {
    take(Event::Open(Name::new(tag.name(), false)))?;
    for attribute in tag.attributes() {
        let attribute = attribute.map_err(malformed)?;
        let key = attribute.key;
        let is_markup = key.into_inner().starts_with("xsi:") && key.into_inner() != "xsi:type";
        if key.as_namespace_binding().is_none() && !is_markup {
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(fault)?;
            take(Event::Attribute(Name::new(key, true), &value))?;
        }
    }
    Ok(())
}

fn fault(error: quick_xml::Error) -> Error {
    match error {
        quick_xml::Error::Io(error) => {
            Arc::into_inner(error).map_or(Error::system("a read failed"), Error::from)
        }
        quick_xml::Error::Encoding(_) => Error::input("the text is not UTF-8")
            .with_hint("name its `encoding`, such as windows-1252"),
        other => malformed(other),
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("malformed XML: {cause}")).with_hint(MEND)
}
