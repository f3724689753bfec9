//! Whether a unit fits a machine: at all, and beside what runs there now.

use std::collections::BTreeMap;

use muster_proto::machine::{Gpu, Machine};
use muster_proto::plan::{Resources, Spec, Vram};
use muster_proto::{features, text};

/// The resources that one unit needs for its next attempt.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    pub ask: &'a Resources,
    /// The memory that it takes of each of its GPUs. `None` means the whole GPU.
    pub share_mib: Option<u64>,
    /// The GPU memory that it is known to need. A smaller card will not do, even whole.
    pub least_mib: u64,
    /// Whether it must have the machine to itself.
    pub alone: bool,
}

/// The load on one GPU.
#[derive(Clone, Debug, Default)]
pub struct Card {
    pub units: u32,
    pub promised_mib: u64,
    pub is_taken_whole: bool,
    pub external_mib: u64,
    /// The part of `outside_mib` that is nobody's computation.
    pub background_mib: u64,
    /// Whether the card takes only one process at a time.
    pub is_exclusive: bool,
}

/// The resources of a machine that are promised to units.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub cpus: u32,
    pub memory_mib: u64,
    /// The load on each GPU, in the order of the machine's GPUs.
    pub cards: Vec<Card>,
}

/// The resources that one unit is given on a machine.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub cpus: u32,
    pub memory_mib: u64,
    pub cards: Vec<usize>,
    /// The memory that it gets of each card. `None` means that the cards are taken whole.
    pub vram_mib: Option<u64>,
}

/// What a machine has too little of just now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortage {
    pub cpus: bool,
    pub memory: bool,
    pub gpus: bool,
}

/// Which of a machine's cards a unit may take.
#[derive(Clone, Debug)]
pub struct GpuBudget {
    /// The number of further cards that `max_gpus` allows its job.
    pub new_cards: usize,
    /// This machine's cards that it already uses, and which therefore cost nothing.
    pub own_cards: Vec<usize>,
    /// The cards that it is not given, however much room they have.
    pub withheld: Vec<usize>,
}

impl GpuBudget {
    pub const UNLIMITED: GpuBudget = GpuBudget {
        new_cards: usize::MAX,
        own_cards: Vec::new(),
        withheld: Vec::new(),
    };

    /// Returns this budget as if the job had no `max_gpus`.
    pub fn without_cap(self) -> GpuBudget {
        GpuBudget {
            withheld: self.withheld,
            ..GpuBudget::UNLIMITED
        }
    }
}

/// Whether a GPU is of a model and a size that `ask` accepts.
pub fn suits(gpu: &Gpu, ask: &Resources) -> bool {
    let is_model = |model: &String| {
        model.strip_prefix('=').map_or_else(
            || gpu.name.to_lowercase().contains(&model.to_lowercase()),
            |whole| gpu.name == whole,
        )
    };
    ask.requires
        .get("gpu")
        .is_none_or(|models| models.iter().any(is_model))
        && !matches!(ask.vram, Vram::Mib(size) if size > gpu.memory_mib)
        && (ask.gpus == 1 || !gpu.is_slice())
}

/// Why `machine` can never run units of this spec, as the end of a sentence that begins with its name.
pub fn misfit(machine: &Machine, spec: &Spec) -> Option<String> {
    let ask = &spec.ask;
    let lacks_label = |(key, values): &(&String, &Vec<String>)| {
        *key != "gpu"
            && !machine
                .labels
                .get(*key)
                .is_some_and(|value| values.contains(value))
    };
    if !machine.takes(&spec.kind) {
        Some(format!("does not take the type `{}`", spec.kind))
    } else if let Some(feature) =
        features::needed_by(spec).find(|it| !machine.features.contains(*it))
    {
        Some(format!(
            "runs a release of muster that does not know `{feature}`, and must be upgraded"
        ))
    } else if ask.is_multi_node() && machine.address.is_none() {
        Some(
            "has no address at which other nodes can reach it; start it with `--address`"
                .to_owned(),
        )
    } else if spec.image.is_some() && machine.isolated {
        Some("runs with --isolate, and so takes no unit with an `image`".to_owned())
    } else if spec.image.is_some() && machine.container_runtimes.is_empty() {
        Some("had no podman, docker or apptainer on its PATH when it started".to_owned())
    } else if ask.cpus > machine.slots {
        Some(format!("has only {}", text::count(machine.slots, "slot")))
    } else if ask.memory_mib > machine.memory_mib {
        Some(format!(
            "has only {} of memory",
            text::mib(machine.memory_mib)
        ))
    } else if let Some((key, values)) = ask.requires.iter().find(lacks_label) {
        Some(format!("lacks the label {key}={}", values.join("|")))
    } else if let Some(name) = ask.declared_data().find(|it| !machine.data.contains(*it)) {
        Some(format!("does not declare the data set `{name}`"))
    } else if machine.gpus.iter().filter(|gpu| suits(gpu, ask)).count() >= ask.gpus as usize {
        None
    } else if !machine.gpus.is_empty() {
        Some(wrong_gpus(machine, ask))
    } else {
        Some(
            machine
                .no_gpus
                .as_ref()
                .map_or("has no GPU".to_owned(), |why| format!("has no GPU ({why})")),
        )
    }
}

fn wrong_gpus(machine: &Machine, ask: &Resources) -> String {
    let mut models = BTreeMap::<_, u32>::new();
    for gpu in machine.gpus.iter() {
        *models.entry((&gpu.name, gpu.memory_mib)).or_default() += 1;
    }
    let has = models
        .iter()
        .map(|((name, size), count)| format!("{count} × {name} ({})", text::mib(*size)));
    let wanted = ask
        .requires
        .get("gpu")
        .map(|models| format!(", not {} × {}", ask.gpus, models.join(" or ")));
    let is_sliced = ask.gpus > 1 && machine.gpus.iter().any(Gpu::is_slice);
    let slices = if is_sliced {
        ", and a unit can use only one MIG slice"
    } else {
        ""
    };
    format!(
        "has {}{}{slices}",
        has.collect::<Vec<_>>().join(" and "),
        wanted.unwrap_or_default()
    )
}

impl Card {
    /// Whether somebody outside the pool computes on it. A context that merely rests there does not count.
    pub fn is_used_externally(&self, gpu: &Gpu) -> bool {
        self.external_mib.saturating_sub(self.background_mib)
            > (gpu.memory_mib / 10).clamp(1024, 2048)
    }

    /// Says so if processes outside the pool keep the card from being given whole, as the end of a
    /// sentence about the card.
    pub fn external_use_note(&self, gpu: &Gpu) -> Option<String> {
        self.is_used_externally(gpu).then(|| {
            format!(
                "is not given whole while {} of it is used outside the pool; a unit with `vram` can share it",
                text::mib(self.external_mib)
            )
        })
    }

    pub fn free_mib(&self, gpu: &Gpu) -> u64 {
        if self.is_taken_whole || (self.is_exclusive && self.units > 0) {
            0
        } else {
            gpu.memory_mib
                .saturating_sub(self.promised_mib + self.external_mib)
        }
    }
}

impl Load {
    pub fn add(&mut self, placement: &Placement) {
        self.cpus += placement.cpus;
        self.memory_mib += placement.memory_mib;
        for &position in &placement.cards {
            let card = &mut self.cards[position];
            card.units += 1;
            card.promised_mib += placement.vram_mib.unwrap_or(0);
            card.is_taken_whole |= placement.vram_mib.is_none();
        }
    }

    /// Where on `machine` a unit would go beside this load.
    pub fn place(
        &self,
        machine: &Machine,
        demand: Demand<'_>,
        budget: &GpuBudget,
    ) -> Result<Placement, Shortage> {
        let cpus = if demand.alone {
            machine.slots
        } else {
            demand.ask.cpus
        };
        let cards = match demand.share_mib {
            _ if demand.ask.gpus == 0 => Some((Vec::new(), None)),
            None => self.pick_cards(machine, demand, None, budget),
            // An idle card is never quite empty, so a share near its full size can only be the whole card.
            size => (self.pick_cards(machine, demand, size, budget))
                .or_else(|| self.pick_cards(machine, demand, None, budget)),
        };
        let short = Shortage {
            cpus: self.cpus + cpus > machine.slots,
            memory: self.memory_mib + demand.ask.memory_mib > machine.memory_mib,
            gpus: cards.is_none(),
        };
        match cards.filter(|_| short == Shortage::default()) {
            Some((cards, vram_mib)) => Ok(Placement {
                cpus,
                memory_mib: demand.ask.memory_mib,
                cards,
                vram_mib,
            }),
            None => Err(short),
        }
    }

    /// Chooses the cards for a unit. Shares go to the cards with the fewest units, since units on
    /// one card compete for its time. Whole cards are taken smallest first, which leaves the large
    /// ones for units that need them.
    fn pick_cards(
        &self,
        machine: &Machine,
        Demand { ask, least_mib, .. }: Demand<'_>,
        size: Option<u64>,
        budget: &GpuBudget,
    ) -> Option<(Vec<usize>, Option<u64>)> {
        let has_room = |&position: &usize| {
            let card = &self.cards[position];
            let gpu = &machine.gpus[position];
            suits(gpu, ask)
                && !budget.withheld.contains(&position)
                && gpu.memory_mib >= least_mib
                && size.map_or(card.units == 0 && !card.is_used_externally(gpu), |size| {
                    card.free_mib(gpu) >= size
                })
        };
        let mut cards: Vec<usize> = (0..self.cards.len()).filter(has_room).collect();
        cards.sort_by_key(|&position| {
            (
                self.cards[position].units,
                machine.gpus[position].memory_mib,
            )
        });
        let mut new_cards = 0;
        cards.retain(|position| {
            new_cards += usize::from(!budget.own_cards.contains(position));
            budget.own_cards.contains(position) || new_cards <= budget.new_cards
        });
        cards.truncate(ask.gpus as usize);
        cards.sort_unstable();
        (cards.len() == ask.gpus as usize).then_some((cards, size))
    }
}
