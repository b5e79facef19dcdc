//! The number of each way, and the marks that carry it.
//!
//! Open connections have the number in their mark, so a way keeps it for as long as it can.

use std::net::IpAddr;

use lodestone_host::nftables::{Family, Mark};

use super::ways::Way;

/// Adjacent bits of a mark. The lowest two hold a [`Lookup`], and the others a way's number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::rules) struct Mask(u32);

/// How a packet is routed. The reverse-path filter asks the same rules with the same mark, as if the
/// packet had come in by the link that it is to leave by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lookup {
    /// As usual if it came in by the way's link, and otherwise to the gateway.
    Across,
    /// To the gateway: a reply from a Pod that is reached by the way's own link.
    Back,
    /// A request for such a Pod. The main table's default route would fail the filter.
    Onward,
}

/// A number that is, or was lately, in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Numbered {
    pub family: Family,
    pub link: u32,
    pub gateway: IpAddr,
    pub number: u32,
}

impl Mask {
    pub(in crate::rules) fn parse(text: &str) -> Result<Self, String> {
        let bits = text.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let is_run = |bits: &u32| {
            let length = bits.count_ones();
            (3..=8).contains(&length) && (bits >> bits.trailing_zeros()).trailing_ones() == length
        };
        match bits.filter(is_run) {
            Some(bits) if bits & KUBE_PROXY != 0 => {
                Err("kube-proxy uses the bits 0xc000; choose others, such as 0x7f".into())
            }
            Some(bits) => Ok(Self(bits)),
            None => Err("use 3 to 8 adjacent bits in hexadecimal, such as 0x7f".into()),
        }
    }

    /// No way's.
    pub(super) fn none(self) -> Mark {
        Mark { bits: 0, mask: self.0 }
    }

    /// Any of a way's packets, and its connections.
    pub(super) fn way(self, number: u32) -> Mark {
        let shift = self.0.trailing_zeros() + 2;
        Mark { bits: number << shift, mask: self.0 >> shift << shift }
    }

    pub(super) fn packet(self, number: u32, lookup: Lookup) -> Mark {
        let bits = self.way(number).bits | (lookup as u32) << self.0.trailing_zeros();
        Mark { bits, mask: self.0 }
    }

    /// The highest number. The lowest is one.
    pub(super) fn most(self) -> u32 {
        self.0 >> (self.0.trailing_zeros() + 2)
    }

    /// Leaves out the ways for which there is no number. `foreign` is what other programs' rules
    /// test for. Two installations that start together differ in their `port`.
    pub(super) fn number(
        self,
        ways: Vec<Way>,
        before: &[Numbered],
        foreign: &[(Family, Mark)],
        port: u16,
    ) -> Vec<(u32, Way)> {
        let mut all = Vec::<(u32, Way)>::new();
        for way in ways {
            let is_free = |&number: &u32| {
                let marks = [Lookup::Across, Lookup::Back, Lookup::Onward]
                    .map(|it| self.packet(number, it));
                let collides = |test: &Mark| {
                    let is_caught = marks.iter().any(|mark| mark.bits & test.mask == test.bits);
                    let own = self.way(number);
                    test.bits != 0 && (is_caught || test.bits & own.mask == own.bits)
                };
                (1..=self.most()).contains(&number)
                    && !foreign.iter().any(|(family, test)| *family == way.family && collides(test))
                    && !all.iter().any(|(it, other)| (*it, other.family) == (number, way.family))
            };
            let held = || before.iter().filter(|it| it.family == way.family);
            let kept = held().filter(|it| (it.link, it.gateway) == (way.link.index, way.gateway));
            let fresh = (0..self.most())
                .map(|step| (u32::from(port) + step) % self.most() + 1)
                .filter(|&number| held().all(|it| it.number != number));
            let number = kept.map(|it| it.number).chain(fresh).find(is_free);
            all.extend(number.map(|number| (number, way)));
        }
        all
    }
}

/// The highest number under any mask.
pub(super) const MOST_WAYS: u32 = 63;
const KUBE_PROXY: u32 = 0xc000;
