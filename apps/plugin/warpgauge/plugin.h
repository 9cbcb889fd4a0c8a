/* The C interface for adding implementations with `warpgauge --plugin`. See docs/plugins.md. */
#ifndef WARPGAUGE_PLUGIN_H
#define WARPGAUGE_PLUGIN_H

#include <dlpack/dlpack.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WARPGAUGE_PLUGIN_VERSION 1

typedef struct {
  const char* name;
  DLTensor tensor; /* Strides are always set, and byte_offset is always 0. */
} WarpgaugeTensor;

typedef struct {
  const char* name;
  double value;
} WarpgaugeParameter;

/* Valid during one callback only. */
typedef struct {
  const char* op;
  const WarpgaugeTensor* inputs;
  size_t input_count;
  const WarpgaugeTensor* outputs;
  size_t output_count;
  const WarpgaugeParameter* parameters; /* Those that the case sets. */
  size_t parameter_count;
  void* workspace;
  size_t workspace_bytes;
  void* stream; /* The cudaStream_t for all GPU work. Null on the CPU. */
} WarpgaugeCall;

/* Callbacks that return text return null if all is well. All but `run` are optional. */
typedef struct {
  const char* op;
  const char* name;    /* Letters, digits and underscores. */
  DLDeviceType device; /* kDLCPU or kDLCUDA */
  const char* (*run)(const WarpgaugeCall* call);
  const char* (*declines)(const WarpgaugeCall* call); /* Why the case is not served. */
  size_t (*workspace)(const WarpgaugeCall* call);     /* Comes first, when the data pointers are still null. */
  const char* (*prepare)(const WarpgaugeCall* call);  /* Once per case, and not timed. */
} WarpgaugeImplementation;

typedef struct {
  uint32_t version; /* WARPGAUGE_PLUGIN_VERSION */
  const WarpgaugeImplementation* implementations;
  size_t implementation_count;
} WarpgaugePlugin;

/* The one function that a plug-in defines. */
__attribute__((visibility("default"))) const WarpgaugePlugin* warpgauge_plugin(void);

/* These two return null for a tensor that the case does not have. */
static inline const DLTensor* warpgauge_input(const WarpgaugeCall* call, const char* name) {
  for (size_t i = 0; i < call->input_count; ++i) {
    if (strcmp(call->inputs[i].name, name) == 0) return &call->inputs[i].tensor;
  }
  return NULL; /* NOLINT(modernize-use-nullptr): this is C */
}

static inline const DLTensor* warpgauge_output(const WarpgaugeCall* call, const char* name) {
  for (size_t i = 0; i < call->output_count; ++i) {
    if (strcmp(call->outputs[i].name, name) == 0) return &call->outputs[i].tensor;
  }
  return NULL; /* NOLINT(modernize-use-nullptr): this is C */
}

static inline double warpgauge_parameter(const WarpgaugeCall* call, const char* name, double fallback) {
  for (size_t i = 0; i < call->parameter_count; ++i) {
    if (strcmp(call->parameters[i].name, name) == 0) return call->parameters[i].value;
  }
  return fallback;
}

#ifdef __cplusplus
}
#endif

#endif
