//! Names of objects.

use std::fmt;
use std::sync::Arc;

/// An object's namespace and name. Cheap to clone; displays as `namespace/name`, or as the name
/// alone when there is no namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    /// `namespace` is empty for a cluster-scoped object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}").into() })
    }

    /// The key of a whole object.
    pub fn of(object: &impl kube::Resource) -> Self {
        let meta = object.meta();
        Self::new(
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }

    /// The namespace, empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.0.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    /// The name within the namespace.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// The displayed form.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_splits_into_what_made_it() {
        let service = Key::new("shop", "web");
        assert_eq!(
            (service.namespace(), service.name(), service.as_str()),
            ("shop", "web", "shop/web")
        );
        let node = Key::new("", "node-a");
        assert_eq!((node.namespace(), node.name(), node.as_str()), ("", "node-a", "node-a"));
    }
}
