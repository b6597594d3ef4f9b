//! Picks the processor's widest vector instructions at run time.

/// Runs `work` with the widest instruction set available. It is compiled once per instruction set, which requires
/// `#[inline(always)]` on `work` and on everything that it calls.
#[inline(always)]
pub fn with_widest_simd<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! try_with {
            ($name:ident: $($feature:tt),*) => {
                #[target_feature($(enable = $feature),*)]
                fn $name<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                if $(is_x86_feature_detected!($feature))&&* {
                    // SAFETY: the processor has every feature that the function is compiled for.
                    return unsafe { $name(work) };
                }
            };
        }
        try_with!(avx512: "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi", "bmi1", "bmi2", "lzcnt", "movbe", "popcnt");
        try_with!(avx2: "avx2", "bmi1", "bmi2", "lzcnt", "movbe", "popcnt");
    }
    work()
}
