//! YAML that starts with `---`, as Rails stores it. Masked scalars are written as JSON, which is valid YAML too.

use granit_parser::{Event as Yaml, Parser, ScalarStyle};

use super::{Event, Form, Token, json};

pub fn read<'a>(yaml: &'a str, events: &mut Vec<Event<'a>>) -> Option<()> {
    // For each open mapping, whether a key comes next. `None` for a sequence.
    let mut open: Vec<Option<bool>> = Vec::new();
    let mut last_scalar_end = 0;
    for parsed in Parser::new_from_str(yaml) {
        let (event, span) = parsed.ok()?;
        let mut range = span.byte_range()?;
        let is_node = matches!(
            event,
            Yaml::Scalar { .. } | Yaml::Alias { .. } | Yaml::MappingStart { .. } | Yaml::SequenceStart { .. }
        );
        let is_key = is_node
            && open.last_mut().and_then(Option::as_mut).is_some_and(|is_key| std::mem::replace(is_key, !*is_key));
        match event {
            Yaml::Scalar { value, style, tag, .. } => {
                if matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. }) {
                    let end = yaml[..range.end].trim_end().len();
                    let before =
                        yaml.get(last_scalar_end..range.start)?.rfind(['|', '>']).map(|at| last_scalar_end + at);
                    range = before.unwrap_or(range.start)..end.max(last_scalar_end);
                }
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let form = match &*value {
                    "true" | "false" if is_plain => Form::Boolean,
                    number if is_plain && json::is_bare(number) => Form::Number,
                    _ => Form::String,
                };
                last_scalar_end = range.end;
                let is_null = is_plain && matches!(&*value, "" | "~" | "null") && tag.is_none();
                let token = Token { range, text: value, form };
                events.push(match is_key {
                    true => Event::Name(Token { form: Form::String, ..token }),
                    false if is_null => Event::Null,
                    false => Event::Scalar(token),
                });
            }
            Yaml::MappingStart { .. } | Yaml::SequenceStart { .. } | Yaml::Alias { .. } if is_key => return None,
            Yaml::MappingStart { .. } => {
                open.push(Some(true));
                events.push(Event::Object(range.start));
            }
            Yaml::SequenceStart { .. } => {
                open.push(None);
                events.push(Event::Array(range.start));
            }
            Yaml::MappingEnd { .. } | Yaml::SequenceEnd { .. } => {
                open.pop();
                events.push(Event::End(range.end));
            }
            Yaml::Alias { .. } => events.push(Event::Null),
            // A comment has no path, so a document with a comment is masked as a whole.
            Yaml::Comment { .. } => return None,
            _ => {}
        }
    }
    Some(())
}
