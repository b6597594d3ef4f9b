//! Paths into a nested value, and the patterns that match them.

use std::fmt::{self, Write};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Name(String),
    /// A name in which each `*` stands for any text.
    Glob(String),
    Index(usize),
    AnyName,
    AnyIndex,
    AnyDepth,
}

const MAX_STEPS: usize = 64;

pub struct Pattern {
    pub steps: Vec<Step>,
    text: String,
}

impl Pattern {
    /// Parses a pattern such as `a.b`, `l[*].s`, `l[0]`, `*.x`, `**.email` or `"odd.name"`. `$` is the whole value, and
    /// may start any path.
    pub fn parse(text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        let mut rest = text.strip_prefix('$').filter(|rest| !rest.starts_with(char::is_alphabetic)).unwrap_or(text);
        while !rest.is_empty() {
            let step;
            (step, rest) = if let Some(inside) = rest.strip_prefix('[') {
                let (index, after) = inside.split_once(']')?;
                (if index == "*" { Step::AnyIndex } else { Step::Index(index.parse().ok()?) }, after)
            } else {
                let name = rest.strip_prefix('.').or(steps.is_empty().then_some(rest))?;
                match (name.strip_prefix('"'), name.split_at(name.find(['.', '[']).unwrap_or(name.len()))) {
                    (Some(quoted), _) => {
                        quoted.split_once('"').map(|(name, after)| (Step::Name(name.into()), after))?
                    }
                    (_, ("", _)) => return None,
                    (_, ("*", after)) => (Step::AnyName, after),
                    (_, ("**", after)) => (Step::AnyDepth, after),
                    (_, (name, after)) if name.contains('*') => (Step::Glob(name.into()), after),
                    (_, (name, after)) => (Step::Name(name.into()), after),
                }
            };
            steps.push(step);
        }
        (!text.is_empty() && steps.len() < MAX_STEPS).then(|| Self { steps, text: text.into() })
    }

    /// If the pattern matches the path or a prefix of it, returns the number of path steps matched and how specific the
    /// pattern is. Array indexes that the pattern omits are skipped, so `a.b` covers `a[*].b`.
    pub fn match_score(&self, path: &[Step]) -> Option<(usize, usize)> {
        // Bit `n` is set if the first `n` steps of the pattern can match the path so far.
        let mut reached = 1u64;
        let mut depth = None;
        for taken in 0..=path.len() {
            let mut next = 0;
            for (used, pattern_step) in self.steps.iter().enumerate() {
                if reached >> used & 1 == 1 {
                    match (pattern_step, path.get(taken)) {
                        (Step::AnyDepth, _) => (reached, next) = (reached | 2 << used, next | 1 << used),
                        (Step::AnyName, Some(Step::Name(_) | Step::Glob(_) | Step::AnyName))
                        | (Step::AnyIndex, Some(Step::Index(_) | Step::AnyIndex)) => next |= 2 << used,
                        (Step::Glob(glob), Some(Step::Name(name))) if matches_glob(glob, name) => next |= 2 << used,
                        (Step::Name(_) | Step::Glob(_) | Step::AnyName, Some(Step::Index(_) | Step::AnyIndex)) => {
                            next |= 1 << used
                        }
                        (pattern_step, step) => next |= u64::from(Some(pattern_step) == step) << (used + 1),
                    }
                }
            }
            depth = if reached >> self.steps.len() & 1 == 1 { Some(taken) } else { depth };
            reached = next;
        }
        let specificity = |step: &Step| match step {
            Step::Name(_) | Step::Index(_) => 2,
            Step::Glob(_) => 1,
            _ => 0,
        };
        depth.map(|depth| (depth, self.steps.iter().map(specificity).sum()))
    }

    /// Whether the pattern matches the whole path.
    pub fn matches_whole(&self, path: &[Step]) -> bool {
        self.match_score(path).is_some_and(|(depth, _)| depth == path.len())
    }

    pub fn of(steps: &[Step]) -> Self {
        Self { steps: steps[..steps.len().min(MAX_STEPS - 1)].to_vec(), text: label(steps) }
    }
}

fn matches_glob(glob: &str, name: &str) -> bool {
    let mut parts = glob.split('*');
    let ends = parts.next().zip(parts.next_back());
    let middle = ends.and_then(|(first, last)| name.strip_prefix(first)?.strip_suffix(last));
    middle.and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Renders a path in pattern syntax. Keys are shown verbatim, so the path must not have keys that are data.
pub fn label(path: &[Step]) -> String {
    let mut label = String::new();
    for step in path.iter().take(MAX_STEPS - 1) {
        let dot = if label.is_empty() { "" } else { "." };
        let is_plain = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        let _ = match step {
            Step::Name(name) if name.is_empty() || !is_plain(name) => write!(label, "{dot}\"{name}\""),
            Step::Name(name) | Step::Glob(name) => write!(label, "{dot}{name}"),
            Step::Index(_) | Step::AnyIndex => write!(label, "[*]"),
            Step::AnyName => write!(label, "{dot}*"),
            Step::AnyDepth => write!(label, "{dot}**"),
        };
    }
    if label.is_empty() { "$".into() } else { label }
}
