//! Reads YAML as the tool that the file was written for reads it.
//!
//! Helm and kubectl share a YAML 1.1 library with habits of its own. Where pullkey reviews a file
//! that one of them will apply, another reading would let a change pass unseen.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Number, Value};
use serde_saphyr::{
    DuplicateKeyPolicy, MergeKeyPolicy, MessageFormatter, NonFiniteFloatPolicy, Options, Spanned,
    UserMessageFormatter,
};

const MERGE_KEY: &str = "<<";
/// Enough for the schema of a custom resource, which may stand among manifests.
const MAX_DEPTH: usize = 80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// pullkey's own file, which is YAML 1.2.
    Configuration,
    /// As Helm reads values. A key that is there twice is refused, since one of them is a mistake.
    Values,
    /// As kubectl reads objects. Most are not pullkey's to judge, so of two keys the last counts.
    Manifests,
    /// As Kustomize reads objects: a `<<` overrides no key, wherever it stands.
    Kustomize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Syntax(String),
    #[error(
        "line {0} has a key that is empty, a list or a map; a template such as {{{{ … }}}} needs quotes or rendering"
    )]
    Key(u64),
    #[error("the `<<` on line {0} must be given a map, or a list of maps")]
    Merge(u64),
    #[error(
        "a second document starts at line {0}, which Helm 3 would ignore and Helm 4 would not; \
         remove the `---`, or split the file"
    )]
    SecondDocument(u64),
}

impl Dialect {
    /// The file's one document, which is `null` if it has none.
    pub fn document(self, text: &str) -> Result<Value, Error> {
        let mut documents = self.parse(text)?.into_iter();
        match (documents.next(), documents.next()) {
            (None, _) => Ok(Value::Null),
            (Some(only), None) => resolve(only, text),
            (_, Some(second)) => Err(Error::SecondDocument(second.referenced.line())),
        }
    }

    /// Those that are not empty.
    pub fn documents(self, text: &str) -> Result<Vec<Value>, Error> {
        let documents = self.parse(text)?.into_iter();
        documents.map(|node| resolve(node, text)).collect()
    }

    fn parse(self, text: &str) -> Result<Vec<Spanned<Node>>, Error> {
        let mut documents: Vec<Spanned<Node>> =
            serde_saphyr::from_multiple_with_options(text, self.options())
                .map_err(|error| Error::Syntax(error.render_with_formatter(&PlainWords)))?;
        documents.retain(|node| !matches!(node.value, Node::Scalar(Value::Null)));
        Ok(documents)
    }

    fn options(self) -> Options {
        let mut options = serde_saphyr::options! {
            // A snippet of the file could show a secret.
            with_snippet: false,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            strict_booleans: self == Self::Configuration,
            legacy_octal_numbers: self != Self::Configuration,
        };
        if matches!(self, Self::Values | Self::Manifests) {
            options.merge_keys = MergeKeyPolicy::AsOrdinary;
        }
        if matches!(self, Self::Manifests | Self::Kustomize) {
            options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
            // The file's size bounds these. The limits on depth and on aliases stay.
            options.budget = serde_saphyr::budget! {
                max_documents: usize::MAX,
                max_events: usize::MAX,
                max_nodes: usize::MAX,
                max_depth: MAX_DEPTH,
            };
        }
        options
    }
}

/// The parser's messages for end users, except those that name its own counters.
struct PlainWords;

impl MessageFormatter for PlainWords {
    fn format_message<'a>(&self, error: &'a serde_saphyr::Error) -> Cow<'a, str> {
        use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget};
        match error {
            AliasError { error, .. } => self.format_message(error),
            Budget { .. } | AliasReplayLimitExceeded { .. } => {
                "it is too large or too deeply nested, with its aliases written out".into()
            }
            error => UserMessageFormatter.format_message(error),
        }
    }
}

/// A document with its keys still in their order, on which the meaning of `<<` depends.
enum Node {
    Scalar(Value),
    /// Looks like a number that is out of range, as the commit `8e71234` does. To Go, that is text.
    OutOfRange,
    List(Vec<Spanned<Self>>),
    Map(Vec<(Spanned<Self>, Spanned<Self>)>),
}

fn resolve(node: Spanned<Node>, text: &str) -> Result<Value, Error> {
    Ok(match node.value {
        Node::Scalar(value) => value,
        Node::OutOfRange => as_written(node.defined.span(), text).into(),
        Node::List(items) => {
            let items = items.into_iter().map(|item| resolve(item, text));
            items.collect::<Result<_, _>>()?
        }
        Node::Map(pairs) => {
            let mut map = Map::new();
            for (key, value) in pairs {
                let line = key.referenced.line();
                let key = match resolve(key, text)? {
                    Value::String(key) => key,
                    key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                    _ => return Err(Error::Key(line)),
                };
                match resolve(value, text)? {
                    merged if key == MERGE_KEY => merge(&mut map, merged, line)?,
                    value => _ = map.insert(key, value),
                }
            }
            map.into()
        }
    })
}

/// Overrides the keys above the `<<`, as Helm does. In a list of maps, the first has the last word.
fn merge(map: &mut Map<String, Value>, merged: Value, line: u64) -> Result<(), Error> {
    let sources = match merged {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(Error::Merge(line));
        };
        map.extend(source);
    }
    Ok(())
}

fn as_written(span: serde_saphyr::Span, text: &str) -> Option<&str> {
    let start = usize::try_from(span.byte_offset()?).ok()?;
    text.get(start..start + usize::try_from(span.byte_len()?).ok()?)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Number::from_f64(value).map_or(Node::OutOfRange, |number| Node::Scalar(number.into())))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Node, A::Error> {
        let pairs = std::iter::from_fn(|| pairs.next_entry().transpose());
        pairs.collect::<Result<_, _>>().map(Node::Map)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_mean_what_they_mean_to_helm() {
        for (text, meaning) in [
            ("{a: 1, <<: {a: 2, b: 2}, b: 3}", json!({"a": 2, "b": 3})),
            ("<<: [{a: 1}, {a: 2, b: 2}]", json!({"a": 1, "b": 2})),
            ("---\na: 1\n---\n# the end\n", json!({"a": 1})),
            (
                "é: &c 8e71234\nb: [*c]\n9e99999: x",
                json!({"é": "8e71234", "b": ["8e71234"], "9e99999": "x"}),
            ),
            (
                "{a: off, on: 0644, 7: '7'}",
                json!({"a": false, "true": 420, "7": "7"}),
            ),
            ("# nothing\n", Value::Null),
        ] {
            assert_eq!(Dialect::Values.document(text).unwrap(), meaning, "{text}");
        }
    }

    #[test]
    fn the_other_dialects_differ_where_their_tools_do() {
        let read = |dialect: Dialect, text| dialect.document(text).unwrap();
        let merged = "{a: on, <<: {a: 2}}";
        assert_eq!(read(Dialect::Configuration, merged), json!({"a": "on"}));
        assert_eq!(read(Dialect::Kustomize, merged), json!({"a": true}));
        assert_eq!(read(Dialect::Manifests, merged), json!({"a": 2}));
        assert_eq!(read(Dialect::Manifests, "{a: 1, a: 2}"), json!({"a": 2}));
    }

    #[test]
    fn a_refusal_names_the_line_and_nothing_of_the_parser() {
        let aliases =
            (1..10).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
        let bomb = format!("a0: &a0 x\n{}", aliases.collect::<String>());
        for (dialect, text, words) in [
            (Dialect::Values, "a: 1\na: 2", "line 2"),
            (Dialect::Values, "a: 1\n---\nb: 2", "line 3"),
            (Dialect::Values, "a:\n  <<: text", "line 2"),
            (Dialect::Values, "a: 1\nb: {{ .Values.b }}", "line 2"),
            (Dialect::Values, "a:\n\tb: 1", "line 2"),
            (Dialect::Values, "a: 1\n<<: *later", "line 2"),
            (Dialect::Values, "a: [1\nb: 2", "line "),
            (Dialect::Values, "a: !!binary /w==", "line 1"),
            (Dialect::Values, "a: !!int x", "line 1"),
            (Dialect::Values, &"[".repeat(500), "line 1"),
            (Dialect::Values, &bomb, "line "),
            (Dialect::Manifests, &bomb, "line "),
            (Dialect::Manifests, &"- ".repeat(100_000), "line "),
        ] {
            // The commands read on the main thread, whose stack is larger than a test's.
            let (thread, owned) = (
                std::thread::Builder::new().stack_size(8 << 20),
                text.to_owned(),
            );
            let read = thread.spawn(move || dialect.document(&owned)).unwrap();
            let message = read.join().unwrap().unwrap_err().to_string();
            let has_api_name = ["::", "_", "Policy", "Options"]
                .iter()
                .any(|mark| message.contains(mark));
            assert!(
                message.contains(words) && !has_api_name,
                "{text:.40}: {message}"
            );
        }
    }
}
