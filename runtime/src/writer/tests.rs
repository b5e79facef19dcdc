//! The writer against a simulated API server, on virtual time.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{WriteResult, Writer};
use crate::publisher::object::{Content, Stored, Wanted, Write};

/// A server, a watch of the objects labelled [`OURS`], and the writer.
struct World {
    writer: Writer<u8, Wanted>,
    now: Instant,
    objects: BTreeMap<u8, (u32, Content)>,
    version: u32,
    /// What the watch has yet to deliver.
    events: VecDeque<(u8, Option<Stored>)>,
    writes: Vec<(u8, Write)>,
    /// Every write to this object fails.
    broken: Option<u8>,
    /// Whether the server drops what is written to a status.
    prunes: bool,
}

impl World {
    fn new() -> Self {
        Self {
            writer: Writer::new(),
            now: Instant::now(),
            objects: BTreeMap::new(),
            version: 0,
            events: VecDeque::new(),
            writes: Vec::new(),
            broken: None,
            prunes: false,
        }
    }

    fn want(&mut self, name: u8, wanted: Wanted) {
        self.writer.want(name, wanted, self.now);
    }

    fn content(&self, name: u8) -> Option<&Content> {
        self.objects.get(&name).map(|(_, content)| content)
    }

    fn stored(&self, name: u8) -> Option<Stored> {
        let (version, content) = self.objects.get(&name)?;
        Some(Stored::new(&version.to_string(), content, *content.labels == *OURS))
    }

    fn watched(&self, name: u8) -> Option<Stored> {
        self.stored(name).filter(|_| self.content(name).is_some_and(|it| *it.labels == *OURS))
    }

    fn store(&mut self, name: u8, content: Option<Content>) {
        let before = self.watched(name);
        self.version += 1;
        match content {
            Some(content) => self.objects.insert(name, (self.version, content)),
            None => self.objects.remove(&name),
        };
        if self.watched(name) != before {
            self.events.push_back((name, self.watched(name)));
        }
    }

    fn apply(&mut self, name: u8, write: Write) -> WriteResult<Stored> {
        if self.broken == Some(name) {
            return WriteResult::Failed;
        }
        let current = self.stored(name).map(|stored| stored.version);
        let old = self.content(name).cloned().unwrap_or_else(|| content("", ""));
        let new = match write {
            Write::Delete { .. } | Write::Evict { .. } if current.is_none() => None,
            Write::Relabel { version, .. }
            | Write::SetStatus { version, .. }
            | Write::Delete { version }
            | Write::Evict { version }
                if current.as_ref() != Some(&version) =>
            {
                return WriteResult::Outdated;
            }
            Write::Create { labels } | Write::Relabel { labels, .. } => {
                Some(Content { labels, ..old })
            }
            Write::SetStatus { .. } if self.prunes => Some(old),
            Write::SetStatus { status, .. } => Some(Content { status, ..old }),
            Write::Delete { .. } => {
                assert_eq!(&*old.labels, OURS, "another writer's object was deleted");
                None
            }
            Write::Evict { .. } => None,
        };
        if new.as_ref() != self.content(name) {
            self.store(name, new);
        }
        WriteResult::Applied(self.stored(name))
    }

    fn deliver(&mut self, count: usize) {
        for _ in 0..count {
            let Some((name, stored)) = self.events.pop_front() else { return };
            self.writer.observe(name, stored, self.now);
        }
    }

    /// Runs with no delay or loss, waking the writer only when it asks.
    fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        loop {
            self.deliver(usize::MAX);
            if let Some((name, write)) = self.writer.poll_write(self.now) {
                self.writes.push((name, write.clone()));
                let result = self.apply(name, write);
                self.writer.finish(result, self.now);
            } else if let Some(time) = self.writer.poll_timeout().filter(|&time| time <= end) {
                assert!(time > self.now, "the writer spins");
                self.now = time;
            } else {
                self.now = end;
                return;
            }
        }
    }
}

fn content(labels: &str, status: &str) -> Content {
    Content { labels: labels.into(), status: status.into() }
}

fn present(status: &str) -> Wanted {
    Wanted::Present(content(OURS, status))
}

#[test]
fn only_what_differs_is_written_and_only_its_last_form() {
    let mut world = World::new();
    (0..2).for_each(|name| world.store(name, Some(content(OURS, "old"))));
    world.want(0, present("old"));
    world.want(1, present("first"));
    world.want(1, present("second"));
    world.run(600);
    let write = Write::SetStatus { version: "2".into(), status: "second".into() };
    assert_eq!(world.writes, [(1, write)]);
}

#[test]
fn a_deleted_object_is_restored_unless_it_was_forgotten() {
    let mut world = World::new();
    (0..2).for_each(|name| world.want(name, present("s")));
    world.run(10);
    (0..2).for_each(|name| world.store(name, None));
    world.writer.forget(&1);
    world.run(1);
    assert_eq!((world.content(0), world.content(1)), (Some(&content(OURS, "s")), None));
}

#[test]
fn a_sweep_waits_for_the_list_and_deletes_only_strays() {
    let mut world = World::new();
    world.writer.set_listing(true);
    world.want(0, present("s"));
    world.writer.sweep(|| Wanted::Absent);
    world.run(10);
    (0..2).for_each(|name| world.store(name, Some(content(OURS, "s"))));
    world.run(10);
    assert!(!world.writer.is_idle());
    world.writer.set_listing(false);
    world.run(0);
    assert_eq!(world.writes, [(1, Write::Delete { version: "2".into() })]);
    assert!(world.writer.is_idle());
}

#[test]
fn a_write_that_does_not_stick_is_repeated_ever_more_slowly() {
    let mut world = World { prunes: true, ..World::new() };
    world.want(0, present("s"));
    world.run(600);
    world.writes.clear();
    world.run(600);
    assert!((10..=20).contains(&world.writes.len()), "{} writes", world.writes.len());

    world.prunes = false;
    world.want(0, present("new"));
    world.run(0);
    assert_eq!(world.content(0), Some(&content(OURS, "new")));
}

#[test]
fn an_object_that_cannot_be_written_delays_no_other() {
    let mut world = World { broken: Some(0), ..World::new() };
    (0..3).for_each(|name| world.want(name, present("s")));
    world.run(0);
    assert_eq!(world.objects.len(), 2);
    world.run(3600);
    world.broken = None;
    world.run(16);
    assert_eq!(world.content(0), Some(&content(OURS, "s")));
}

/// Answers are late or lost, writes land long after they were given up, the watch lags and skips,
/// and others edit, delete and take over the objects.
#[test]
fn after_any_faults_every_intent_is_met_and_the_writer_falls_silent() {
    for seed in 0..2000 {
        let (mut world, mut random) = (World::new(), StdRng::seed_from_u64(seed));
        let mut intents = BTreeMap::new();
        let (mut answer, mut lost) = (None, Vec::new());
        for _ in 0..random.random_range(5..120) {
            let name = random.random_range(0..3);
            let status = ["a", "b"][random.random_range(0..2)];
            match random.random_range(0..14) {
                0 | 1 => {
                    let wanted = if random.random() { present(status) } else { Wanted::Absent };
                    intents.insert(name, wanted.clone());
                    world.want(name, wanted);
                }
                2 => {
                    intents.remove(&name);
                    world.writer.forget(&name);
                }
                3 => match random.random_range(0..3) {
                    0 => world.store(name, None),
                    1 => world.store(name, Some(content("theirs", status))),
                    _ => {
                        let edit = |old: &Content| Content { status: status.into(), ..old.clone() };
                        world.store(name, world.content(name).map(edit));
                    }
                },
                4 | 5 => world.deliver(random.random_range(1..4)),
                6 => {
                    world.events = (0..3).map(|name| (name, world.watched(name))).collect();
                    world.deliver(3);
                }
                7 => world.now += Duration::from_secs([1, 2, 40, 4000][random.random_range(0..4)]),
                8 if !lost.is_empty() => {
                    let (name, write) = lost.swap_remove(random.random_range(0..lost.len()));
                    world.apply(name, write);
                }
                _ => {
                    if let Some(result) = answer.take() {
                        world.writer.finish(result, world.now);
                    } else if let Some((name, write)) = world.writer.poll_write(world.now) {
                        answer = Some(if random.random_bool(0.25) {
                            lost.push((name, write));
                            WriteResult::Unreachable
                        } else {
                            world.apply(name, write)
                        });
                    }
                }
            }
        }
        if let Some(result) = answer {
            world.writer.finish(result, world.now);
        }
        world.run(65);
        for (&name, wanted) in &intents {
            match wanted {
                Wanted::Present(it) => assert_eq!(world.content(name), Some(it), "seed {seed}"),
                _ => assert_eq!(world.watched(name), None, "seed {seed}"),
            }
        }
        world.writes.clear();
        world.run(300);
        let World { writer, writes, .. } = &world;
        assert!(writes.is_empty() && writer.is_idle(), "seed {seed}");
        assert!(writer.progress.is_empty() && writer.poll_timeout().is_none(), "seed {seed}");
    }
}

const OURS: &str = "ours";
