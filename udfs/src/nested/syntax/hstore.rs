//! PostgreSQL's `hstore`, as the server prints it: `"a"=>"b", "c"=>NULL`.

use super::{Event, Form, Token};

fn quoted(text: &str, start: usize) -> Option<Token<'_>> {
    let mut characters = text[start..].strip_prefix('"')?.chars();
    let mut inside = String::new();
    loop {
        match characters.next()? {
            '"' => break,
            '\\' => inside.push(characters.next()?),
            other => inside.push(other),
        }
    }
    Some(Token { range: start..text.len() - characters.as_str().len(), text: inside.into(), form: Form::String })
}

pub fn read<'a>(text: &'a str, events: &mut Vec<Event<'a>>) -> Option<()> {
    let after = |at: usize, word: &str| text[at..].starts_with(word).then_some(at + word.len());
    events.push(Event::Object(0));
    let mut at = 0;
    while at < text.len() {
        let name = quoted(text, if at == 0 { 0 } else { after(at, ", ")? })?;
        let start = after(name.range.end, "=>")?;
        let value = quoted(text, start);
        at = value.as_ref().map(|value| value.range.end).or_else(|| after(start, "NULL"))?;
        events.extend([Event::Name(name), value.map_or(Event::Null, Event::Scalar)]);
    }
    events.push(Event::End(at));
    Some(())
}

pub fn write(masked: Option<&str>, text: &mut String) {
    match masked {
        None => text.push_str("NULL"),
        Some(value) => text.extend(["\"", &value.replace('\\', "\\\\").replace('"', "\\\""), "\""]),
    }
}
