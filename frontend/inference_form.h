// The difference between a model that trains and one that predicts.

#ifndef BENDAY_FRONTEND_INFERENCE_FORM_H_
#define BENDAY_FRONTEND_INFERENCE_FORM_H_

#include <string>
#include <vector>

#include "core/model/model.h"

namespace benday {

// `model`, with every Dropout and BatchNormalization in inference mode.
Model InferenceForm(Model model);

// The nodes of the main graph that normalise by their batch's statistics.
std::vector<const ModelNode*> TrainingNorms(const ModelGraph& graph);

// Makes those that give `outputs` use their running statistics, and keep them.
void FreezeNorms(Model& model, const std::vector<std::string>& outputs);

// Makes them correct their running variances for the size of the sample.
void UnbiasNorms(ModelGraph& graph);

// The initializers that a training-mode BatchNormalization updates.
std::vector<std::string> RunningStatistics(const ModelGraph& graph);

}  // namespace benday

#endif  // BENDAY_FRONTEND_INFERENCE_FORM_H_
