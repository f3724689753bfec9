//! Recognises GPU problems in the end of a failed program's log. All phrases here are in lower
//! case.

use muster_proto::receipt::{GpuError, GpuErrorSource};

/// Faults that no program causes, each with the ways in which CUDA and the driver spell it.
const HARDWARE_ERRORS: &[(&str, &[&str])] = &[
    (
        "an uncorrectable ECC error",
        &[
            "uncorrectable ecc error",
            "ecc_uncorrectable",
            "eccuncorrectable",
        ],
    ),
    (
        "an uncorrectable NVLink error",
        &[
            "uncorrectable nvlink",
            "nvlink_uncorrectable",
            "nvlinkuncorrectable",
        ],
    ),
    (
        "a lost GPU",
        &["fallen off the bus", "gpu is lost", "gpu_is_lost"],
    ),
    (
        "a GPU that needs a reset",
        &["gpu requires reset", "nvml_error_reset_required"],
    ),
];

/// Errors that a bad card causes, and that a bug can cause too. Those that only a bug causes, such as a
/// device-side assertion, are left out.
const CUDA_ERRORS: &[(&str, &[&str])] = &[
    (
        "a CUDA launch failure",
        &[
            "unspecified launch failure",
            "cuda_error_launch_failed",
            "cudaerrorlaunchfailure",
        ],
    ),
    (
        "a CUDA launch timeout",
        &[
            "launch timed out",
            "cuda_error_launch_timeout",
            "cudaerrorlaunchtimeout",
        ],
    ),
    (
        "an illegal memory access",
        &[
            "illegal memory access",
            "cuda_error_illegal_address",
            "cudaerrorillegaladdress",
        ],
    ),
    (
        "an illegal CUDA instruction",
        &[
            "illegal instruction was encountered",
            "cuda_error_illegal_instruction",
        ],
    ),
    (
        "a CUDA hardware stack error",
        &["hardware stack error", "cuda_error_hardware_stack_error"],
    ),
    (
        "a busy or unavailable device",
        &["busy or unavailable", "cuda_error_device_unavailable"],
    ),
    (
        "no usable CUDA device",
        &[
            "no cuda-capable device",
            "no cuda gpus are available",
            "cuda_error_no_device",
        ],
    ),
    (
        "a failed start of CUDA",
        &[
            "cuda driver initialization failed",
            "cuda error: initialization error",
            "failed call to cuinit",
        ],
    ),
    (
        "an unknown CUDA error",
        &[
            "cuda unknown error",
            "cuda error: unknown error",
            "cuda_error_unknown",
        ],
    ),
];

/// Phrases that by themselves mean a full card.
const FULL_CARD: &[&str] = &[
    // CUDA, its libraries, and PyTorch.
    "cudaerrormemoryallocation",
    "_alloc_failed",
    "device_allocation_failed",
    "outofmemoryerror",
    // TensorFlow and JAX.
    "resource_exhausted",
    "resourceexhaustederror",
    "oom when allocating",
    // vLLM and SGLang.
    "no available memory for the cache blocks",
    "less than desired gpu memory utilization",
    "available kv cache memory (",
    "that can be stored in kv cache",
    "increase --mem-fraction-static",
    // llama.cpp and ONNX Runtime.
    "cudamalloc failed",
    "unable to allocate cuda",
    "failed to allocate memory for requested buffer",
];

/// Phrases that mean a full card on a line that also has one of [`GPU_WORDS`].
const FULL_MEMORY: &[&str] = &["out of memory", "out_of_memory", "outofmemory"];
const GPU_WORDS: &[&str] = &["cuda", "cupy", "gpu", "nccl", "vram", "device"];

/// Errors that have other causes too, but whose usual cause on a shared card is the lack of room.
const FULL_IF_SHARED: &[&str] = &[
    "cublas_status_not_initialized",
    "cudnn_status_not_initialized",
    "cudnn_status_internal_error",
    "cusolver_status_internal_error",
    "unable to find a valid cudnn algorithm",
];

/// How programs complain of text where they expect a number.
const NOT_A_NUMBER: &[&str] = &[
    "invalid literal",
    "integer",
    "a number",
    "parse",
    "parsing",
    "convert",
    "stoi",
];

/// A GPU problem that a log shows.
#[derive(Debug, PartialEq, Eq)]
pub enum Symptom {
    OutOfMemory,
    Error(GpuError),
    /// The program took a UUID in `CUDA_VISIBLE_DEVICES` for an index.
    WantsIndexes,
}

/// Searches the end of a log for a GPU problem. `uuids` are the attempt's GPUs, and `was_sharing`
/// is whether another attempt used one of them.
pub fn find(log_tail: &[u8], uuids: &[String], was_sharing: bool) -> Option<Symptom> {
    let log = String::from_utf8_lossy(log_tail).to_lowercase();
    let named = |errors: &[(&str, &[&str])], source| {
        let (message, _) = errors.iter().find(|(_, phrases)| has_any(&log, phrases))?;
        Some(Symptom::Error(GpuError {
            message: (*message).to_owned(),
            source,
        }))
    };
    if let Some(symptom) = named(HARDWARE_ERRORS, GpuErrorSource::HardwareMessage) {
        return Some(symptom);
    }
    if has_any(&log, FULL_CARD)
        || log
            .lines()
            .any(|line| has_any(line, FULL_MEMORY) && has_any(line, GPU_WORDS))
        || (was_sharing && has_any(&log, FULL_IF_SHARED))
    {
        return Some(Symptom::OutOfMemory);
    }
    let names_a_uuid = |line: &str| uuids.iter().any(|uuid| line.contains(&uuid.to_lowercase()));
    if log
        .lines()
        .any(|line| has_any(line, NOT_A_NUMBER) && names_a_uuid(line))
    {
        return Some(Symptom::WantsIndexes);
    }
    named(CUDA_ERRORS, GpuErrorSource::CudaMessage)
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symptom(log: &str, was_sharing: bool) -> Option<Symptom> {
        find(log.as_bytes(), &["GPU-12ab".to_owned()], was_sharing)
    }

    fn source(log: &str) -> Option<GpuErrorSource> {
        match symptom(log, false) {
            Some(Symptom::Error(error)) => Some(error.source),
            _ => None,
        }
    }

    #[test]
    fn each_frameworks_words_for_a_full_card_are_known() {
        for log in [
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
            "cusparse failed with CUSPARSE_STATUS_ALLOC_FAILED",
            "XlaRuntimeError: RESOURCE_EXHAUSTED: while trying to allocate 17179869184 bytes",
            "RuntimeError: Triton Error [CUDA]: out of memory",
            "NCCL WARN Cuda failure 2 'out of memory'",
            "16 GiB KV cache is needed, which is larger than the available KV cache memory (3 GiB)",
            "llama_model_load: error loading model: unable to allocate CUDA0 buffer",
        ] {
            assert_eq!(symptom(log, false), Some(Symptom::OutOfMemory), "{log}");
        }
    }

    #[test]
    fn a_library_that_cannot_start_lacks_room_only_on_a_shared_card() {
        let log = "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED";
        assert_eq!(symptom(log, true), Some(Symptom::OutOfMemory));
        assert_eq!(symptom(log, false), None);
    }

    #[test]
    fn hardware_errors_are_told_from_those_that_a_bug_can_cause() {
        assert_eq!(
            source("failed: CUDA_ERROR_ECC_UNCORRECTABLE"),
            Some(GpuErrorSource::HardwareMessage)
        );
        assert_eq!(
            source("an illegal memory access was encountered"),
            Some(GpuErrorSource::CudaMessage)
        );
    }

    #[test]
    fn ordinary_failures_say_nothing_about_the_card() {
        for log in [
            "RuntimeError: CUDA error: device-side assert triggered",
            "| Volatile Uncorr. ECC |\nKeyError: 'lr'",
            "running on GPU-12ab\nValueError: invalid literal for int() with base 10: 'x'",
            "Available KV cache memory: 60 GiB\nsort: out of memory",
        ] {
            assert_eq!(symptom(log, true), None, "{log}");
        }
    }

    #[test]
    fn a_uuid_that_was_read_as_a_number_is_noticed() {
        let log = "strconv.Atoi: parsing \"GPU-12ab\": invalid syntax";
        assert_eq!(symptom(log, false), Some(Symptom::WantsIndexes));
    }
}
