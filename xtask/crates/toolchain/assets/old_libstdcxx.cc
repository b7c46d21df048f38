// What GCC 13's headers expect of the shared C++ library and an older one lacks. It cannot come from the static
// library, whose files would bring second copies of `cout` and of the facets' ids.
#ifdef GETTERS
#include <dlfcn.h>

// A process has one of each error category and handler. So these give the shared library's wherever it has them,
// without asking for its version when the library is loaded.
#define GETTER(symbol, version)                                                                      \
  extern "C" const void* own##symbol();                                                              \
  extern "C" const void* symbol() {                                                                  \
    static void* const shared = dlvsym(RTLD_DEFAULT, #symbol, version);                              \
    return shared ? reinterpret_cast<const void* (*)()>(shared)() : own##symbol();                   \
  }
GETTER(_ZNSt3_V216generic_categoryEv, "GLIBCXX_3.4.21")
GETTER(_ZNSt3_V215system_categoryEv, "GLIBCXX_3.4.21")
GETTER(_ZSt13get_terminatev, "GLIBCXX_3.4.20")
GETTER(_ZSt15get_new_handlerv, "GLIBCXX_3.4.20")
#else
#include <locale>

namespace std {
#if !_GLIBCXX_USE_CXX11_ABI
// <iostream> names this function, and leaves it to the library to set up the streams.
void ios_base_library_init() {}
__attribute__((init_priority(101))) static ios_base::Init streams;
#endif

#define FACET(...) template const __VA_ARGS__* __try_use_facet<__VA_ARGS__>(const locale&) noexcept;
#define FACETS(C)                                                                                    \
  FACET(ctype<C>) FACET(codecvt<C, char, mbstate_t>) FACET(collate<C>) FACET(messages<C>)            \
  FACET(numpunct<C>) FACET(num_put<C>) FACET(num_get<C>)                                             \
  FACET(moneypunct<C, true>) FACET(moneypunct<C, false>) FACET(money_put<C>) FACET(money_get<C>)     \
  FACET(__timepunct<C>) FACET(time_put<C>) FACET(time_get<C>)
FACETS(char)
FACETS(wchar_t)
}  // namespace std
#endif
