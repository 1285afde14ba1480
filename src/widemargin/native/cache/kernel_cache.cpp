// The one compiled copy of the kernel cache. Each file that used it would otherwise compile its own.
#include "cache/kernel_cache.hpp"

namespace WM_LEVEL {

template class KernelCache<float>;
template class KernelCache<double>;

}  // namespace WM_LEVEL
