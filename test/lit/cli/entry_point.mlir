// A package whose entry point names the module that defines its passes, and a broken one.
// RUN: mkdir -p %t/plugin-1.0.dist-info
// RUN: cp %S/Inputs/entry_points.txt %t/plugin-1.0.dist-info/
// RUN: cp %S/Inputs/passes.py %t/plugin_passes.py
// RUN: env PYTHONPATH=%t flowir-opt %s --echo 2>&1 | FileCheck %s

// CHECK: flowir-opt: warning: cannot load passes from no_such_module: ModuleNotFoundError
// CHECK: remark: Echo(max_count=3
