//! Label selectors, as written and as compiled.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Fault, Problem, no_repeats};

/// An object's labels.
pub type Labels = BTreeMap<String, String>;

/// Selects the objects whose labels meet every term. An empty selector selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    /// Labels that must be present with exactly these values.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub match_labels: Labels,
    /// Tests that the labels must all pass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "atomic"))]
    pub match_expressions: Vec<Requirement>,
}

/// A test of one label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The label to test.
    #[schemars(length(max = 317))]
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist"]))]
    pub operator: String,
    /// The values for In and NotIn. The other operators take none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63)), extend("x-kubernetes-list-type" = "atomic"))]
    pub values: Vec<String>,
}

/// A valid list of selectors, of which one must match. An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selectors(Vec<Selector>);

impl Selectors {
    /// Validates the selectors of the named field.
    pub fn compile(field: &str, written: &[LabelSelector]) -> Result<Self, Fault> {
        let mut selectors = Vec::with_capacity(written.len());
        for (index, selector) in written.iter().enumerate() {
            let field = format!("{field}[{index}]");
            let selector = Selector::compile(&field, selector)?;
            if selectors.contains(&selector) {
                return Err(Fault::new(field, Problem::RepeatedTerm));
            }
            selectors.push(selector);
        }
        Ok(Self(selectors))
    }

    /// Whether the list is empty or one of its selectors matches.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.is_empty() || self.any_matches(labels)
    }

    /// Whether one of the selectors matches: false for an empty list.
    pub fn any_matches(&self, labels: &Labels) -> bool {
        self.0.iter().any(|selector| selector.matches(labels))
    }

    /// Whether no selector was written.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether whatever one list selects, some of it is selected by the other as well.
    pub(crate) fn surely_overlap(&self, other: &Self) -> bool {
        let everything = |list: &Self| list.is_empty() || list.0.contains(&Selector::default());
        everything(self) || everything(other) || self.0.iter().any(|one| other.0.contains(one))
    }
}

/// One valid selector.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    labels: Labels,
    tests: BTreeSet<(String, Test)>,
}

impl Selector {
    /// Validates the selector in the named field.
    pub fn compile(field: &str, written: &LabelSelector) -> Result<Self, Fault> {
        for (key, value) in &written.match_labels {
            check_label(key, [value])
                .map_err(|problem| Fault::new(format!("{field}.matchLabels"), problem))?;
        }
        let mut tests = BTreeSet::new();
        for (index, Requirement { key, operator, values }) in
            written.match_expressions.iter().enumerate()
        {
            let field = format!("{field}.matchExpressions[{index}]");
            check_label(key, values).map_err(|problem| Fault::new(&field, problem))?;
            no_repeats(&format!("{field}.values"), values)?;
            let values: BTreeSet<String> = values.iter().cloned().collect();
            let test = match (operator.as_str(), values.is_empty()) {
                ("In", false) => Test::In(values),
                ("NotIn", false) => Test::NotIn(values),
                ("Exists", true) => Test::Exists,
                ("DoesNotExist", true) => Test::DoesNotExist,
                _ => return Err(Fault::new(field, Problem::Operator(operator.clone()))),
            };
            if !tests.insert((key.clone(), test)) {
                return Err(Fault::new(field, Problem::RepeatedTerm));
            }
        }
        Ok(Self { labels: written.match_labels.clone(), tests })
    }

    /// Whether the labels meet every term.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.tests.iter().all(|(key, test)| test.passes(labels.get(key)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
}

impl Test {
    fn passes(&self, value: Option<&String>) -> bool {
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
        }
    }
}

/// Refuses a key or value that no label can have, and so could never match.
pub(crate) fn check_label<'a>(
    key: &str,
    values: impl IntoIterator<Item = &'a String>,
) -> Result<(), Problem> {
    let word = |text: &str, limit: usize| {
        let alphanumeric = |c: char| c.is_ascii_alphanumeric();
        text.len() <= limit
            && text.starts_with(alphanumeric)
            && text.ends_with(alphanumeric)
            && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
    };
    let valid_key = match key.split_once('/') {
        Some((prefix, name)) => word(prefix, 253) && word(name, 63),
        None => word(key, 63),
    };
    if !valid_key {
        return Err(Problem::Label(key.into()));
    }
    match values.into_iter().find(|value| !value.is_empty() && !word(value, 63)) {
        Some(value) => Err(Problem::Label(value.clone())),
        None => Ok(()),
    }
}
