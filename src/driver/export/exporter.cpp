#include <set>

#include "driver/export/schedules.h"
#include "driver/registry.h"
#include "rabbet/export.h"
#include "rabbet/inspect.h"
#include "support/fail.h"
#include "support/interrupt.h"
#include "support/log.h"

namespace rabbet {
namespace {

std::string_view family_of(std::string_view target) {
  return target.substr(0, target.find(':'));
}

Options checked(Options options) {
  driver::check_target_name(options.target);
  const std::string_view family = family_of(options.target);
  if (family != "cpu" && family != "cuda") {
    fail("cannot export for {}: there are packages for the CPU and CUDA", options.target);
  }
  if (family == "cpu" && options.choices == Choices::library) {
    fail("cannot export with choices=\"library\": a package for the CPU must run without oneDNN");
  }
  if (options.sibling_limit < 1) {
    fail("option sibling_limit cannot be {}; use 1 or more", options.sibling_limit);
  }
  return options;
}

void check_names(const PackageInterface& interface) {
  std::set<std::string> inputs;
  for (const ExportedInput& input : interface.inputs) {
    if (!inputs.insert(input.name).second) {
      fail("cannot export: two inputs are named '{}'", input.name);
    }
  }
  std::set<std::string> outputs;
  for (const std::string& name : interface.output_names) {
    if (!outputs.insert(name).second) {
      fail("cannot export: two outputs are named '{}'", name);
    }
  }
}

const Tensor& checked_weight(const Tensors& weights, const std::string& name,
                             std::int64_t bytes_read) {
  const auto weight = weights.find(name);
  if (weight == weights.end()) {
    fail("cannot export: '{}' is neither an input nor among the weights", name);
  }
  const std::int64_t bytes = std::ssize(package::as_stored(name, weight->second).bytes);
  if (bytes < bytes_read) {
    fail("cannot export: the weight '{}' has {} bytes, but the graph reads {}", name, bytes,
         bytes_read);
  }
  return weight->second;
}

}  // namespace

class Exporter::State {
 public:
  State(PackageInterface interface, Options options, Host host)
      : interface_(std::move(interface)),
        missing_(interface_.sizes),
        draft_(interface_.sizes, checked(std::move(options)), std::move(host)) {
    check_names(interface_);
    package::Index& index = draft_.parts.index;
    const std::string_view family = family_of(draft_.options.target);
    index.target =
        fmt::format("{}:{}", family, draft_.compilation.target_context().target().architecture());
    index.processor = family == "cpu" ? package::this_processor() : "";
    index.output_names = interface_.output_names;
    describe_inputs();
  }

  std::optional<package::Sizes> missing_sizes() const {
    return missing_.empty() ? std::nullopt : std::optional(missing_.arbitrary_member());
  }

  void add(const ExportedGraph& graph) {
    check_is_open();
    const InterruptScope interruptible([&] { draft_.compilation.poll(); });
    driver::add_schedules(graph, interface_, missing_, regions_, draft_);
  }

  void write(const std::filesystem::path& path, const Tensors& weights,
             const package::Metadata& metadata) {
    check_is_open();
    if (const std::optional<package::Sizes> sizes = missing_sizes()) {
      fail("cannot export: no graph serves {} of the sizes, such as {}", missing_.count(),
           draft_.describe(*sizes));
    }
    package::PackageParts& parts = draft_.parts;
    parts.weights = stored_weights(weights);
    parts.metadata = metadata;
    parts.metadata["rabbet_version"] = version();
    is_open_ = false;
    const InterruptScope interruptible([&] { draft_.compilation.poll(); });
    regions_.plan_variants();
    parts.index.formulas = draft_.stored.copies();
    package::write_package(path, parts);
    log_message("exported {} schedules, {} regions and {} kernels in {:.1f} s",
                parts.schedules.size(), parts.regions.size(), parts.kernels.size(),
                draft_.compilation.progress().seconds());
  }

 private:
  void check_is_open() const {
    if (!is_open_) {
      fail("an Exporter writes one package, and this one has begun to");
    }
  }

  void describe_inputs() {
    const int count = static_cast<int>(interface_.sizes.size());
    std::vector<std::optional<package::DynamicSize>> sizes(count);
    std::vector<package::Input>& inputs = draft_.parts.index.inputs;
    for (const ExportedInput& input : interface_.inputs) {
      package::Input stored{input.name, input.dtype};
      for (const Size& extent : input.shape) {
        const package::FormulaId formula = package::formula_of(extent, count, draft_.table);
        const auto linear = draft_.table.as_linear(formula);
        if (!linear && !draft_.table.as_constant(formula)) {
          fail(
              "cannot export: axis {} of '{}' is neither fixed nor `a * size + b` with a positive "
              "a",
              stored.shape.size(), input.name);
        }
        if (linear && !sizes[linear->size]) {
          sizes[linear->size] = {interface_.sizes[linear->size], static_cast<int>(inputs.size()),
                                 static_cast<int>(stored.shape.size()), linear->scale,
                                 linear->offset};
        }
        stored.shape.push_back(draft_.stored.copy(formula));
      }
      inputs.push_back(std::move(stored));
    }
    for (const std::optional<package::DynamicSize>& size : sizes) {
      if (!size) {
        fail("cannot export: no input's shape tells size {}", draft_.parts.index.sizes.size());
      }
      draft_.parts.index.sizes.push_back(*size);
    }
  }

  std::vector<package::StoredTensor> stored_weights(const Tensors& weights) {
    std::vector<package::StoredTensor> stored;
    for (const auto& [name, bytes] : draft_.weight_bytes_read) {
      const auto found = draft_.panels.find(name);
      if (found == draft_.panels.end()) {
        stored.push_back(package::as_stored(name, checked_weight(weights, name, bytes)));
        continue;
      }
      const driver::Panels& panels = found->second;
      if (weights.contains(name)) {
        fail("cannot export: '{}' is repacked as '{}', and that name is taken", panels.weight,
             name);
      }
      const Tensor& weight = checked_weight(weights, panels.weight, driver::bytes_read(panels));
      stored.push_back(package::as_stored(name, repacked_[name] = driver::pack(panels, weight)));
    }
    return stored;
  }

  PackageInterface interface_;
  package::SizeSet missing_;
  driver::Draft draft_;
  driver::ExportedRegions regions_{draft_};
  Tensors repacked_;  // the draft refers to their memory
  bool is_open_ = true;
};

Exporter::Exporter(PackageInterface interface, Options options, Host host)
    : state_(std::make_shared<State>(std::move(interface), std::move(options), std::move(host))) {}

std::optional<std::vector<std::int64_t>> Exporter::missing_sizes() const {
  return state_->missing_sizes();
}

void Exporter::add(const ExportedGraph& graph) {
  state_->add(graph);
}

void Exporter::write(const std::filesystem::path& path, const Tensors& weights,
                     const std::map<std::string, std::string>& metadata) {
  state_->write(path, weights, metadata);
}

}  // namespace rabbet
