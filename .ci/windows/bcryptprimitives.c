// The one function of Windows's bcryptprimitives.dll that Rust's standard library imports.
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* data, SIZE_T size) { return RtlGenRandom(data, (ULONG)size); }
