//! Which scrapers' tokens are worth a question to the API server, and what it last answered.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// What is kept of a bearer token.
#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub digest: [u8; 32],
    /// The UID of the service account that it claims to be of. A stranger cannot guess one.
    pub account: Option<String>,
}

/// The API server's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Allowed,
    Unauthenticated,
    Forbidden,
}

/// What to do with a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Answer(Verdict),
    /// Ask, and refuse if there is no answer.
    Review,
    /// Ask, and serve if there is no answer: a daemon that has lost the API server must be seen.
    Refresh,
    /// Too many unknown tokens have come.
    Throttle,
}

#[derive(Default)]
pub(crate) struct Access {
    tokens: HashMap<[u8; 32], Entry>,
    /// When each budget that is in use will be whole again.
    budgets: HashMap<Budget, Instant>,
}

struct Entry {
    verdict: Verdict,
    account: Option<String>,
    review_due: Instant,
}

/// Who pays for the review of an unknown token.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Budget {
    /// An account that has an allowed token. Its next one must get through a flood.
    Account(String),
    Source(IpAddr),
    Strangers,
}

impl Access {
    pub(crate) fn handle_request(&mut self, token: &Token, source: IpAddr, now: Instant) -> Step {
        self.tokens.retain(|_, entry| now < entry.expiry());
        self.budgets.retain(|_, whole| now < *whole);
        if let Some(entry) = self.tokens.get_mut(&token.digest) {
            if now < entry.review_due {
                return Step::Answer(entry.verdict);
            }
            entry.review_due = now + RETRY;
            return Step::Refresh;
        }
        let budgets = match token.account.clone().filter(|account| self.knows(account)) {
            Some(account) => vec![Budget::Account(account)],
            None => vec![Budget::Source(source), Budget::Strangers],
        };
        if self.spend(budgets, now) { Step::Review } else { Step::Throttle }
    }

    pub(crate) fn handle_verdict(&mut self, token: Token, verdict: Verdict, now: Instant) {
        let review_due = now + if verdict == Verdict::Allowed { FRESH } else { RETRY };
        self.tokens.insert(token.digest, Entry { verdict, account: token.account, review_due });
        if self.tokens.len() > MOST_TOKENS {
            let first = self.tokens.iter().min_by_key(|(_, entry)| entry.expiry());
            first.map(|(&digest, _)| digest).and_then(|digest| self.tokens.remove(&digest));
        }
    }

    fn knows(&self, account: &str) -> bool {
        let mut allowed = self.tokens.values().filter(|entry| entry.verdict == Verdict::Allowed);
        allowed.any(|entry| entry.account.as_deref() == Some(account))
    }

    /// Takes one review from each budget, or from none.
    fn spend(&mut self, budgets: Vec<Budget>, now: Instant) -> bool {
        let mut spent = Vec::new();
        for budget in budgets {
            let (burst, interval) = match budget {
                Budget::Account(_) | Budget::Source(_) => (10, Duration::from_secs(5)),
                Budget::Strangers => (30, Duration::from_secs(1)),
            };
            let whole = *self.budgets.get(&budget).unwrap_or(&now) + interval;
            if whole > now + interval * burst {
                return false;
            }
            spent.push((budget, whole));
        }
        self.budgets.extend(spent);
        true
    }
}

impl Entry {
    fn expiry(&self) -> Instant {
        self.review_due + if self.verdict == Verdict::Allowed { IDLE } else { Duration::ZERO }
    }
}

/// How long a token that was allowed is not reviewed.
const FRESH: Duration = Duration::from_secs(120);
/// The same after a refusal, or a review with no answer.
const RETRY: Duration = Duration::from_secs(10);
/// How long an allowed token is remembered that nobody uses.
const IDLE: Duration = Duration::from_secs(600);
const MOST_TOKENS: usize = 256;

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn token(number: u32, account: Option<&str>) -> Token {
        let mut digest = [0; 32];
        digest[..4].copy_from_slice(&number.to_le_bytes());
        Token { digest, account: account.map(Into::into) }
    }

    fn host(number: u32) -> IpAddr {
        Ipv4Addr::from_bits(number).into()
    }

    /// Sends 100 junk tokens a second for a minute. Returns how many were reviewed.
    fn flood(access: &mut Access, now: &mut Instant, source: impl Fn(u32) -> IpAddr) -> usize {
        let reviewed = (1000..7000).filter(|&number| {
            *now += Duration::from_millis(10);
            let junk = token(number, Some("guess"));
            let is_reviewed = access.handle_request(&junk, source(number), *now) == Step::Review;
            if is_reviewed {
                access.handle_verdict(junk, Verdict::Unauthenticated, *now);
            }
            is_reviewed
        });
        reviewed.count()
    }

    #[test]
    fn a_flood_from_one_host_costs_little_and_keeps_no_other_out() {
        let (mut access, mut now) = (Access::default(), Instant::now());
        assert_eq!(flood(&mut access, &mut now, |_| host(1)), 21);
        assert_eq!(access.handle_request(&token(1, None), host(1), now), Step::Throttle);
        assert_eq!(access.handle_request(&token(1, None), host(2), now), Step::Review);
    }

    #[test]
    fn a_flood_from_many_hosts_stops_neither_a_known_scraper_nor_its_next_token() {
        let (mut access, mut now) = (Access::default(), Instant::now());
        let [known, next] = [1, 2].map(|number| token(number, Some("prometheus")));
        access.handle_verdict(known.clone(), Verdict::Allowed, now);
        assert_eq!(flood(&mut access, &mut now, host), 89);
        assert!(access.tokens.len() < 20 && access.budgets.len() < 20);
        let mut ask = |token| access.handle_request(token, host(1), now);
        assert_eq!(ask(&known), Step::Answer(Verdict::Allowed));
        assert_eq!(ask(&next), Step::Review);
    }

    #[test]
    fn a_token_works_through_an_outage_and_until_it_is_refused() {
        let (mut access, mut now, known) = (Access::default(), Instant::now(), token(1, None));
        access.handle_verdict(known.clone(), Verdict::Allowed, now);
        for _ in 0..100 {
            now += FRESH;
            let steps = [(); 2].map(|()| access.handle_request(&known, host(1), now));
            assert_eq!(steps, [Step::Refresh, Step::Answer(Verdict::Allowed)]);
        }
        access.handle_verdict(known.clone(), Verdict::Forbidden, now);
        assert_eq!(access.handle_request(&known, host(1), now), Step::Answer(Verdict::Forbidden));
        assert_eq!(access.handle_request(&known, host(1), now + RETRY), Step::Review);
    }

    #[test]
    fn allowed_tokens_are_bounded_in_number_and_age() {
        let (mut access, now) = (Access::default(), Instant::now());
        (0..1000).for_each(|it| access.handle_verdict(token(it, None), Verdict::Allowed, now));
        assert_eq!(access.tokens.len(), MOST_TOKENS);
        let step = access.handle_request(&token(999, None), host(1), now + FRESH + IDLE);
        assert_eq!((step, access.tokens.len()), (Step::Review, 0));
    }
}
