use arrow::array::{ArrayRef, AsArray};

use crate::cipher::Prf;
use crate::policy::{Example, Kernel, Masked, Policy, REPEATABLE, SCOPE};
use crate::text::{is_among, rewrite, start_in, truncate_chars, unpadded_rows};
use crate::{Kind, MaskError};

pub static POLICY: Policy = Policy {
    name: "prose",
    summary: "Replaces text with filler of about the same length. Only line breaks, HTML tags and WordPress block \
              markers are kept, without their attributes.",
    kinds: &[Kind::Text],
    one_to_one: false,
    traits: &[],
    options: &[SCOPE, REPEATABLE],
    example: Example::of("Mrs Okafor rang about her late parcel."),
    build: |setup| Ok(Box::new(Prose { prf: setup.prf("prose")?, max_chars: setup.column_spec.max_chars })),
};

/// The filler words, shortest first. The list is frozen: changing it changes masked values.
const FILLER: [&str; 64] = [
    "a",
    "e",
    "ad",
    "et",
    "ex",
    "id",
    "in",
    "ut",
    "cum",
    "est",
    "non",
    "qui",
    "sed",
    "sit",
    "vel",
    "amet",
    "aute",
    "duis",
    "elit",
    "enim",
    "esse",
    "nisi",
    "odio",
    "quis",
    "sint",
    "sunt",
    "culpa",
    "dolor",
    "ipsum",
    "irure",
    "lorem",
    "magna",
    "minim",
    "neque",
    "nulla",
    "porro",
    "velit",
    "aliqua",
    "cillum",
    "dolore",
    "fugiat",
    "labore",
    "mollit",
    "tempor",
    "veniam",
    "aliquip",
    "commodo",
    "eiusmod",
    "laboris",
    "laborum",
    "nostrud",
    "officia",
    "ullamco",
    "deserunt",
    "occaecat",
    "pariatur",
    "proident",
    "consequat",
    "cupidatat",
    "excepteur",
    "voluptate",
    "adipiscing",
    "incididunt",
    "consectetur",
];
const SENTENCE_WORDS: usize = 11;

pub fn is_html_tag(name: &str) -> bool {
    const TAGS: &str = "html body p div span br hr a b i u em strong ul ol li h1 h2 h3 h4 h5 h6 blockquote pre code \
                        table thead tbody tr td th figure figcaption";
    is_among(TAGS, name)
}

struct Prose {
    prf: Prf,
    max_chars: Option<usize>,
}

/// Generates words with SplitMix64, seeded by one keyed draw.
struct Filler(u64);

impl Filler {
    fn word(&mut self, max_chars: usize) -> &'static str {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32;
        let choices =
            if max_chars > 10 { FILLER.len() } else { FILLER.partition_point(|word| word.len() <= max_chars) };
        FILLER[((mixed * choices as u64) >> 32) as usize]
    }

    /// Appends filler that is no longer than `original`.
    fn replace(&mut self, original: &str, text: &mut String) {
        let words = original.trim();
        let start = start_in(original, words);
        text.push_str(&original[..start]);
        let ends_sentence = words.len() > 1 && words.ends_with(['.', '!', '?']);
        let mut room = words.chars().count().saturating_sub(usize::from(ends_sentence));
        for count in 0.. {
            let starts_sentence = count % SENTENCE_WORDS == 0;
            let gap = if count == 0 {
                ""
            } else if starts_sentence {
                ". "
            } else {
                " "
            };
            if room < gap.len() + if count == 0 { 1 } else { 3 } {
                break;
            }
            let word = self.word(room - gap.len());
            text.extend([gap, word]);
            if starts_sentence && (count > 0 || !words.starts_with(char::is_lowercase)) {
                let first = text.len() - word.len();
                text[first..=first].make_ascii_uppercase();
            }
            room -= gap.len() + word.len();
        }
        text.push_str(if ends_sentence { "." } else { "" });
        text.push_str(&original[start + words.len()..]);
    }
}

/// Returns the length of the markup at the start of `text`, and the two parts of it to keep. For `<p class="x">`, those
/// are `<p` and `>`.
fn markup_at(text: &str) -> Option<(usize, [&str; 2])> {
    const MAX_TAG_BYTES: usize = 2000;
    let end = || Some(text.bytes().take(MAX_TAG_BYTES).position(|byte| byte == b'>')? + 1);
    // WordPress marks its blocks with comments.
    if let Some(name) = text.strip_prefix("<!-- wp:").or(text.strip_prefix("<!-- /wp:")) {
        let len = name.bytes().take_while(|byte| byte.is_ascii_lowercase() || b"/-".contains(byte)).count();
        let end = end()?;
        let closer = if text[..end].ends_with("/-->") { " /-->" } else { " -->" };
        return Some((end, [&text[..start_in(text, name) + len], closer]));
    }
    let name = text.strip_prefix("</").or(text.strip_prefix('<'))?;
    let len = name.bytes().take_while(u8::is_ascii_alphanumeric).count();
    let is_tag = name[len..].starts_with([' ', '>', '/']) && is_html_tag(&name[..len]);
    Some((is_tag.then(end)??, [&text[..start_in(text, name) + len], ">"]))
}

impl Kernel for Prose {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let mut folded = String::new();
        let draws =
            self.prf.draw(unpadded_rows(values).map(|value| self.prf.folded_block(value, &mut folded)).collect());
        let masked = rewrite(values, |row, value, text| {
            let start = text.len();
            let mut filler = Filler(draws[row] as u64);
            let mut done = 0;
            for at in memchr::memchr2_iter(b'\n', b'<', value.as_bytes()) {
                let kept = if value.as_bytes()[at] == b'\n' { Some((1, ["\n", ""])) } else { markup_at(&value[at..]) };
                let Some((len, kept)) = kept.filter(|_| at >= done) else { continue };
                filler.replace(&value[done..at], text);
                text.extend(kept);
                done = at + len;
            }
            filler.replace(&value[done..], text);
            truncate_chars(text, start, self.max_chars);
        });
        masked.map(Masked::all_valid)
    }
}
