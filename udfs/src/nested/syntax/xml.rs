//! XML. An element's attributes and children are its members, and its text, with any comment, is its value.

use std::ops::Range;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event as Xml};

use super::{Event, Form, Token};
use crate::policies::prose::is_html_tag;
use crate::text::start_in;

/// Whether the text starts like HTML.
pub fn is_html(text: &str) -> bool {
    let tag = &text.trim_start()[1..];
    tag.starts_with('!') || tag.split(|c: char| !c.is_alphanumeric()).next().is_some_and(is_html_tag)
}

fn name(qualified: &str) -> Event<'static> {
    let local = qualified.rsplit(':').next().unwrap_or(qualified);
    Event::Name(Token { range: 0..0, text: local.to_owned().into(), form: Form::Fixed })
}

fn scalar(xml: &str, range: Range<usize>) -> Option<Event<'_>> {
    let raw = Some(xml.get(range)?.trim()).filter(|raw| !raw.is_empty())?;
    let start = start_in(xml, raw);
    let text = unescape(raw).unwrap_or(raw.into());
    Some(Event::Scalar(Token { range: start..start + raw.len(), text, form: Form::String }))
}

/// `start` is the offset of the tag's `<`.
fn element<'a>(xml: &'a str, start: usize, tag: &BytesStart, events: &mut Vec<Event<'a>>) -> Option<()> {
    events.extend([name(tag.name().0), Event::Object(start)]);
    for attribute in tag.attributes() {
        let attribute = attribute.ok()?;
        let at = start + 1 + start_in(tag, &attribute.value);
        if let Some(value) =
            scalar(xml, at..at + attribute.value.len()).filter(|_| !attribute.key.0.starts_with("xmlns"))
        {
            events.extend([name(attribute.key.0), value]);
        }
    }
    Some(())
}

pub fn read<'a>(xml: &'a str, events: &mut Vec<Event<'a>>) -> Option<()> {
    let mut reader = Reader::from_str(xml);
    let mut text_start = 0;
    let mut depth = 0usize;
    events.push(Event::Object(0));
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event().ok()?;
        let end = reader.buffer_position() as usize;
        if matches!(event, Xml::Text(_) | Xml::GeneralRef(_)) {
            continue;
        }
        events.extend(scalar(xml, text_start..start));
        text_start = end;
        match event {
            Xml::Start(tag) => element(xml, start, &tag, events).map(|()| depth += 1)?,
            Xml::Empty(tag) => element(xml, start, &tag, events).map(|()| events.push(Event::End(end)))?,
            Xml::End(_) => {
                depth = depth.checked_sub(1)?;
                events.push(Event::End(end));
            }
            Xml::CData(_) => {
                let text = xml.get(start + "<![CDATA[".len()..end - "]]>".len())?.into();
                events.push(Event::Scalar(Token { range: start..end, text, form: Form::String }));
            }
            Xml::Comment(_) => events.extend(scalar(xml, start + "<!--".len()..end - "-->".len())),
            // An internal DTD can define entities, whose text would not be masked.
            Xml::DocType(declaration) if declaration.contains('[') => return None,
            Xml::Eof => return (depth == 0).then(|| events.push(Event::End(end))),
            _ => {}
        }
    }
}
