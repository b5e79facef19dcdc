//! The CEL rules by which the API server refuses what one object can show to be wrong.
//!
//! They never refuse what compilation would accept. They use regular expressions for addresses
//! because Kubernetes 1.30 does not yet let a new rule call `isIP` or `cidr`, and every list that
//! they read is bounded because the API server refuses a rule whose worst case is too costly.

use serde_json::{Map, Value, json};

use super::structural::visit;
use crate::Kind;

/// Adds the rules of a kind to the schema of its spec.
pub(super) fn add(kind: Kind, spec: &mut Value) {
    visit(spec, &selectors);
    match kind {
        Kind::IPAddressPool => pool(spec),
        Kind::L2Advertisement => l2_advertisement(spec),
        Kind::BGPAdvertisement => bgp_advertisement(spec),
        Kind::BGPPeer => {
            peer(spec);
            peer_ends(spec);
            peer_addresses(spec);
            peer_timers(spec);
        }
        Kind::Community => community(spec),
        _ => {}
    }
}

fn pool(spec: &mut Value) {
    no_repeats(field(field(spec, "serviceAllocation"), "namespaces"));
    let addresses = field(spec, "addresses");
    rule(addresses, "size(self) > 0", "list at least one CIDR block, range or address");

    let spelling = |address, length| format!(r"{address}(\s*/\s*0*({length})|\s*-\s*{address})?");
    let v4 = spelling(IPV4, r"3[0-2]|[12]?\d");
    let v6 = spelling(IPV6, r"12[0-8]|(1[01]|\d)?\d");
    rule(
        &mut addresses["items"],
        &format!(r"self.matches(r'(?i)^\s*({v4}|{v6})\s*$')"),
        "write one CIDR block (192.0.2.0/24), one range with both ends in full and of one family \
         (192.0.2.10-192.0.2.20), or one address, with no leading zeros",
    );
    let end = |o: usize| {
        let [a, b, c, d] = [o, o + 1, o + 2, o + 3];
        format!("((int(o[{a}]) * 256 + int(o[{b}])) * 256 + int(o[{c}])) * 256 + int(o[{d}])")
    };
    rule(
        &mut addresses["items"],
        &format!(
            r"self.contains(':') || [self.findAll(r'\d{{1,3}}')].all(o, size(o) != 8 || {} <= {})",
            end(0),
            end(4)
        ),
        "the range ends before it starts; put the lower address first",
    );
}

fn l2_advertisement(spec: &mut Value) {
    for name in ["ipAddressPools", "gateways"] {
        no_repeats(field(spec, name));
    }
    rule(
        &mut field(spec, "gateways")["items"],
        &format!(r"self.matches(r'(?i)^\s*({IPV4}|{IPV6})\s*$')"),
        "write an IP address, with no host name, prefix length, port or zone",
    );
}

fn bgp_advertisement(spec: &mut Value) {
    for name in ["ipAddressPools", "peers", "communities"] {
        no_repeats(field(spec, name));
    }
    rule(
        spec,
        "!has(self.serviceSelectors) || size(self.serviceSelectors) == 0 || \
         self.aggregationLength == 32 && self.aggregationLengthV6 == 128",
        "an aggregate would cover other Services too; with serviceSelectors, keep \
         aggregationLength at 32 and aggregationLengthV6 at 128",
    );
}

fn community(spec: &mut Value) {
    let aliases = field(spec, "communities");
    rule(
        aliases,
        "self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))",
        "two aliases have one name; rename or remove one",
    );
    rule(
        &mut aliases["items"],
        r"has(self.value) && self.value.matches(r'^\s*(\d{1,10}:\d{1,10}|large(:\d{1,10}){3})\s*$') && self.value.findAll(r'\d+', 3).all(n, int(n) <= (self.value.contains('large') ? 4294967295 : 65535))",
        "set value to two 16-bit numbers (65535:65281) or three 32-bit ones (large:64512:1:2)",
    );
}

fn peer_ends(spec: &mut Value) {
    let from_node = |name| format!("has(self.fromNode) && {}", given(&format!("fromNode.{name}")));
    // One of them, or none if the nodes give it.
    let one_of = |choices: &[String], name| {
        let count = Vec::from_iter(choices.iter().map(|it| format!("({it} ? 1 : 0)"))).join(" + ");
        format!("[{count}].all(count, count == 1 || count == 0 && {})", from_node(name))
    };
    rule(
        spec,
        &one_of(&["has(self.myASN) && self.myASN != 0".into()], "myASN"),
        "myASN is missing or 0, which is no AS number; use the one given to the nodes, or set \
         fromNode.myASN",
    );
    let numbers = ["has(self.peerASN) && self.peerASN != 0".into(), "has(self.dynamicASN)".into()];
    rule(spec, &one_of(&numbers, "peerASN"), "set exactly one of peerASN and dynamicASN");
    let routers = [given("peerAddress"), given("interface"), "has(self.defaultGateway)".into()];
    rule(
        spec,
        &one_of(&routers, "peerAddress"),
        "set exactly one of peerAddress, interface and defaultGateway",
    );
    rule(
        spec,
        &format!(
            "!has(self.defaultGateway) || !({} || has(self.routeReplies) && self.routeReplies)",
            given("vrf")
        ),
        "defaultGateway follows the node's main default route, as replies do; remove vrf and \
         routeReplies, or use peerAddress",
    );
    rule(
        spec,
        &format!(
            "!(has(self.defaultGateway) && {}) || \
             (self.defaultGateway == 'IPv6') == self.sourceAddress.contains(':')",
            given("sourceAddress")
        ),
        "use a sourceAddress of the same IP family as defaultGateway",
    );
    let word = |longest: u8| format!(r"[a-z\d]([-\w.]{{0,{}}}[a-z\d])?", longest - 2);
    for name in ["peerAddress", "peerASN", "myASN", "sourceAddress"] {
        rule(
            field(field(spec, "fromNode"), name),
            &format!("self == '' || self.matches(r'(?i)^({}/)?{}$')", word(253), word(63)),
            "write the key of a Node's label or annotation, such as example.com/router",
        );
    }
}

fn peer(spec: &mut Value) {
    rule(
        spec,
        &format!(
            "!({} && has(self.passwordSecret) && {})",
            given("password"),
            given("passwordSecret.name")
        ),
        "password and passwordSecret are both set; remove one",
    );
    // On the spec, since the API server quotes the value of the field that a rule stands on.
    rule(
        spec,
        "!has(self.password) || size(bytes(self.password)) <= 80",
        "password is longer than the 80 bytes that TCP MD5 allows; shorten it here and on the router",
    );
    rule(
        spec,
        "!(has(self.ebgpMultiHop) && self.ebgpMultiHop && has(self.peerASN) && \
         has(self.myASN) && self.peerASN != 0 && self.peerASN == self.myASN)",
        "ebgpMultiHop is for eBGP, but peerASN equals myASN; remove it, since iBGP crosses hops anyway",
    );
    rule(
        spec,
        &format!("!(has(self.routeReplies) && self.routeReplies && {})", given("vrf")),
        "routeReplies cannot be combined with vrf; remove it, and route replies into the VRF on the node",
    );
}

fn peer_addresses(spec: &mut Value) {
    for name in ["peerAddress", "sourceAddress"] {
        rule(
            field(spec, name),
            &format!(r"self == '' || self.matches(r'(?i)^\s*({IPV4}|{IPV6})\s*$')"),
            "write an IP address, with no host name, prefix length, port or zone",
        );
    }
    rule(
        spec,
        &format!(
            "!({} && {}) || self.peerAddress.contains(':') == self.sourceAddress.contains(':')",
            given("peerAddress"),
            given("sourceAddress")
        ),
        "use a sourceAddress of the same IP family as peerAddress",
    );
    rule(
        field(spec, "routerID"),
        &format!(r"self == '' || self != '0.0.0.0' && self.matches(r'^\s*{IPV4}\s*$')"),
        "use an IPv4 address other than 0.0.0.0, even for an IPv6 session",
    );
}

fn peer_timers(spec: &mut Value) {
    let is_time = |text: &str| format!("{text}.matches(r'{DURATION}')");
    let whole_seconds = |max: u32| {
        format!(
            "duration(self) >= duration('1s') && duration(self) <= duration('{max}s') && \
             duration(self).getMilliseconds() % 1000 == 0"
        )
    };
    let timers = [
        (
            "holdTime",
            "(duration(self) < duration('1s') || \
             duration(self) >= duration('3s') && duration(self) < duration('65536s'))"
                .to_string(),
            "use a time from 3s to 65535s, such as 90s or 1m30s, or 0s for none",
        ),
        (
            "keepaliveTime",
            "duration(self) <= duration('65535s')".to_string(),
            "use a time of at most 65535s, such as 30s",
        ),
        ("connectTime", whole_seconds(65535), "use whole seconds from 1s to 65535s"),
        ("gracefulRestartTime", whole_seconds(4095), "use whole seconds from 1s to 4095s"),
    ];
    for (name, bounds, message) in timers {
        rule(field(spec, name), &format!("self == '' || {} && {bounds}", is_time("self")), message);
    }
    let valid = |name| format!("has(self.{name}) && {}", is_time(&format!("self.{name}")));
    let (hold, keepalive) = (valid("holdTime"), valid("keepaliveTime"));
    rule(
        spec,
        &format!(
            "!({hold} && {keepalive}) || duration(self.keepaliveTime) <= duration(self.holdTime)"
        ),
        "keepaliveTime exceeds holdTime; make it about a third of holdTime",
    );
    rule(
        spec,
        &format!(
            "{} || !({keepalive}) || [duration(self.keepaliveTime)].all(time, \
             time == duration('0s') || time >= duration('1s') && time < duration('21846s'))",
            given("holdTime")
        ),
        "holdTime would be three times keepaliveTime; use 1s to 21845s, or set holdTime too",
    );
}

/// Adds rules to a node if it is a list of selectors, or the expressions of one.
fn selectors(node: &mut Map<String, Value>) {
    let mut schema = Value::Object(std::mem::take(node));
    if schema.pointer("/items/properties/matchExpressions").is_some() {
        schema["maxItems"] = json!(128);
        no_repeats(&mut schema);
    } else if schema.pointer("/items/properties/operator").is_some() {
        no_repeats(&mut schema);
        rule(
            &mut schema["items"],
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "use In or NotIn with values, or Exists or DoesNotExist without",
        );
    }
    if let Value::Object(edited) = schema {
        *node = edited;
    }
}

/// A set type would do this for free, but would also let several appliers own parts of the list.
fn no_repeats(list: &mut Value) {
    rule(list, "self.all(a, self.exists_one(b, b == a))", "an entry is listed twice; remove one");
}

fn given(name: &str) -> String {
    format!("has(self.{name}) && size(self.{name}) > 0")
}

fn field<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    object["properties"].get_mut(name).expect("rules name only fields that the types have")
}

fn rule(schema: &mut Value, rule: &str, message: &str) {
    let rule = json!({"rule": rule, "message": message});
    match &mut schema["x-kubernetes-validations"] {
        Value::Array(rules) => rules.push(rule),
        none => *none = json!([rule]),
    }
}

const IPV4: &str = r"((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)";
/// The shape only: an exact expression would cost more than a rule may.
const IPV6: &str =
    r"(([\da-f]{1,4}:){6}|([\da-f]{1,4}:)+:|::)([\da-f]{1,4}:)*([\da-f]{0,4}|[\d.]{7,15})";
const DURATION: &str = r"^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$";
